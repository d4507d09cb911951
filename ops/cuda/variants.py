"""The builds of a kernel family."""

from functools import cache
from typing import NamedTuple

import torch

THREADS = 128  # in every block
WARP = 32
CHUNK_BYTES = 16

_WIDEST_STRIP = 32  # channels; one block finishes a strip's sums, so it must stay narrow


class Variant(NamedTuple):
    """One compilation of `kernels/<family>.cu`."""

    family: str
    dtype: torch.dtype = torch.float32
    vector: int = 1  # channels that a thread loads at once
    tile: int = 0  # channels along a side of a matrix product's tile
    tensor_cores: bool = False
    height: int = 0  # rows that a matrix product gathers in a step
    depth: int = 0  # chunks of inputs that a convolution multiplies in a step

    @property
    def defines(self) -> list[str]:
        values = {
            "THREADS": THREADS,
            "ELEMENT": str(self.dtype).removeprefix("torch."),
            "VECTOR": self.vector,
            "TILE": self.tile,
            "TENSOR_CORES": int(self.tensor_cores),
            "HEIGHT": self.height,
            "DEPTH": self.depth,
        }
        return [f"-D{name}={value}" for name, value in values.items()]


def divide_up(count: int, size: int) -> int:
    return -(-count // size)


def chunk_length(dtype: torch.dtype) -> int:
    return CHUNK_BYTES // dtype.itemsize


@cache
def by_vector(family: str, dtype: torch.dtype, channels: int) -> Variant:
    """With 128-bit loads if every row starts on such a boundary."""
    chunk = chunk_length(dtype)
    return Variant(family, dtype, 1 if channels % chunk else chunk)


@cache
def strips_of(variant: Variant, channels: int) -> tuple[int, int]:
    """For `kernels/strip.cuh`: the threads that stand abreast, a power of two, and the strips."""
    needed = 1 << (channels // variant.vector - 1).bit_length()
    lanes = min(needed, _WIDEST_STRIP // variant.vector)
    return lanes, divide_up(channels, lanes * variant.vector)
