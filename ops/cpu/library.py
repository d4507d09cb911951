"""Loading and calling the native kernels."""

import ctypes
import functools
import os
import struct
from collections.abc import Iterable
from importlib import resources
from typing import Any

import torch
from torch import Tensor

_ISA_VARIABLE = "SPARSELIGHT_CPU_ISA"
_OUT_OF_MEMORY = 1  # mirrored in runtime.h
_ALLOCATE = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_int64)
_IMPORTING_PROCESS = os.getpid()


def library_path(isa: str) -> str:
    return str(resources.files("sparselight.ops.cpu") / f"kernels_{isa}.so")


@functools.cache
def _load(isa: str) -> ctypes.CDLL:
    try:
        return ctypes.CDLL(library_path(isa))
    except OSError as error:
        raise RuntimeError(
            f"cannot load the compiled CPU kernels ({error}); reinstall sparselight, "
            'or run under `with sparselight.backend("reference")`'
        ) from error


@functools.cache
def available_isas() -> tuple[str, ...]:
    """The instruction sets that this processor can run, the best one last."""
    if os.path.exists(library_path("neon")):
        return ("neon",)
    return ("baseline", "avx2", "avx512")[: _load("baseline").sl_isa_level() + 1]


@functools.cache
def active_isa() -> str:
    isa = os.environ.get(_ISA_VARIABLE) or available_isas()[-1]
    if isa not in available_isas():
        raise ValueError(
            f"{_ISA_VARIABLE} is {isa!r}, but this processor runs {', '.join(available_isas())}"
        )
    return isa


def int64_array(values: Iterable[int]) -> bytes:
    """Values for a C array; they wrap around, as arithmetic on keys does."""
    wrapped = [value % 2**64 for value in values]
    return struct.pack(f"{len(wrapped)}Q", *wrapped)


def call(name: str, *arguments: Any) -> None:
    """Call `sl_<name>(*arguments, threads)`. A tensor goes as its address."""
    # OpenMP's threads do not survive a fork, and waiting for them would hang.
    threads = torch.get_num_threads() if os.getpid() == _IMPORTING_PROCESS else 1
    function = getattr(_load(active_isa()), "sl_" + name)
    values = [_address(value) if isinstance(value, Tensor) else value for value in arguments]
    if function.argtypes is None:  # every argument is a double, or an integer as wide as a pointer
        kinds = [
            ctypes.c_double if isinstance(value, float) else ctypes.c_void_p for value in values
        ]
        function.argtypes = (*kinds, ctypes.c_void_p)
    status = function(*values, threads)
    if status == _OUT_OF_MEMORY:
        raise MemoryError(f"not enough memory for sparselight's {name}")
    if status:
        raise ValueError(f"the kernel map does not belong to the arguments of {name}")


def call_for_result(name: str, dtype: torch.dtype, *arguments: Any) -> Tensor:
    """Call a kernel that finds out how large its flat result is, and then asks for the memory."""
    results = []

    def allocate(size: int) -> int:
        try:
            results.append(torch.empty(size // dtype.itemsize, dtype=dtype, device="cpu"))
        except RuntimeError:
            return 0
        return results[0].data_ptr()

    call(name, *arguments, _ALLOCATE(allocate))
    # ctypes keeps its callback in a reference cycle, which must not hold the result.
    return results.pop()


def _address(tensor: Tensor) -> int:
    if not (tensor.is_cpu and tensor.is_contiguous()):
        raise ValueError(f"the cpu backend needs contiguous CPU tensors, got {tensor.device}")
    return tensor.data_ptr()
