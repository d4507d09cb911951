"""Which build of a kernel family serves an input."""

from typing import NamedTuple

import torch

from ..precision import uses_tf32

THREADS = 128  # in every block
TILE_ROWS = 128
CHUNK_BYTES = 16
AMPERE = 80

_GATHER_COST = 32  # of loading a tile's rows once more, in channels


class Variant(NamedTuple):
    """One compilation of `kernels/<family>.cu`."""

    family: str
    dtype: torch.dtype = torch.float32
    vector: int = 1  # channels that a thread loads at once
    tile: int = 0  # channels along a side of a matrix product's tile
    tensor_cores: bool = False

    @property
    def defines(self) -> list[str]:
        values = {
            "THREADS": THREADS,
            "TILE_ROWS": TILE_ROWS,
            "ELEMENT": str(self.dtype).removeprefix("torch."),
            "VECTOR": self.vector,
            "TILE": self.tile,
            "TENSOR_CORES": int(self.tensor_cores),
        }
        return [f"-D{name}={value}" for name, value in values.items()]


def divide_up(count: int, size: int) -> int:
    return -(-count // size)


def chunk_length(dtype: torch.dtype) -> int:
    return CHUNK_BYTES // dtype.itemsize


def by_vector(family: str, dtype: torch.dtype, channels: int) -> Variant:
    """With 128-bit loads if every row starts on such a boundary."""
    chunk = chunk_length(dtype)
    return Variant(family, dtype, 1 if channels % chunk else chunk)


def by_tile(family: str, dtype: torch.dtype, channels: int, architecture: int) -> Variant:
    """A matrix product, with the tile that covers `channels` most cheaply."""
    tensor_cores = dtype == torch.float16 or (
        architecture >= AMPERE and (dtype == torch.bfloat16 or uses_tf32(dtype))
    )
    least = 32 if tensor_cores or family == "weight_grad" else 16
    most = 128 if tensor_cores else 32 if dtype == torch.float64 else 64
    tiles = [tile for tile in (128, 64, 32, 16) if least <= tile <= most]
    tile = min(tiles, key=lambda tile: divide_up(channels, tile) * (tile + _GATHER_COST))
    return Variant(family, dtype, tile=tile, tensor_cores=tensor_cores)


def strip_lanes(variant: Variant, channels: int) -> int:
    """How many threads stand abreast in `kernels/strip.cuh`: a power of two."""
    needed = 1 << (channels // variant.vector - 1).bit_length()
    return min(needed, 32, THREADS // variant.vector)
