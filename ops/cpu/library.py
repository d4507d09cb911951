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

from ..transforms import UnsupportedTransform
from .signatures import SIGNATURES, Pending, c_types, parameters

_ISA_VARIABLE = "SPARSELIGHT_CPU_ISA"
_OUT_OF_MEMORY = 1  # mirrored in runtime.h
_IMPORTING_PROCESS = os.getpid()

_REAL_TYPES = {4: torch.float32, 8: torch.float64}
_FIXED_TYPES = {"int64*": torch.int64, "int32*": torch.int32, "plan": torch.uint8}
# For each entry point: the place, kind and name of its tensors, and whether each may be None.
_TENSORS = {
    name: [
        (place, kind.removesuffix("?"), label, kind.endswith("?"))
        for place, (kind, label) in enumerate(parameters(name))
        if "*" in kind or kind == "plan"
    ]
    for name in SIGNATURES
}


def library_path(isa: str) -> str:
    return str(resources.files("sparselight.ops.cpu") / f"kernels_{isa}.so")


@functools.cache
def _load(isa: str) -> ctypes.CDLL:
    try:
        library = ctypes.CDLL(library_path(isa))
    except OSError as error:
        raise RuntimeError(
            f"cannot load the compiled CPU kernels ({error}); reinstall sparselight, "
            'or run under `with sparselight.backend("reference")`'
        ) from error
    library.sl_isa_level.argtypes = ()
    for name in SIGNATURES:
        getattr(library, f"sl_{name}").argtypes = c_types(name)
    return library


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
    """Call `sl_<name>(*arguments, threads)`, with each tensor checked against its signature."""
    # OpenMP's threads do not survive a fork, and waiting for them would hang.
    threads = torch.get_num_threads() if os.getpid() == _IMPORTING_PROCESS else 1
    values = list(arguments)
    # From the last, since a plan's size is inserted after it.
    for place, kind, label, is_optional in reversed(_TENSORS[name]):
        tensor = arguments[place]
        if tensor is None and is_optional:
            continue
        dtype = _REAL_TYPES[arguments[0]] if kind == "real*" else _FIXED_TYPES.get(kind)
        values[place] = _address(tensor, dtype, label)
        if kind == "plan":
            values.insert(place + 1, tensor.nbytes)
    status = getattr(_load(active_isa()), "sl_" + name)(*values, threads)
    if status == _OUT_OF_MEMORY:
        raise MemoryError(f"not enough memory for sparselight's {name}")
    if status:
        raise ValueError(f"the kernel map does not belong to the arguments of {name}")


def call_for_result(name: str, dtype: torch.dtype, *arguments: Any) -> Tensor:
    """Call a kernel that finds out how large its flat result is, and then let it write that."""
    pending = Pending()
    try:
        call(name, *arguments, pending)
        result = torch.empty(pending.bytes // dtype.itemsize, dtype=dtype, device="cpu")
        call("write_pending", pending, result)
    finally:
        call("discard_pending", pending)
    return result


def _address(tensor: Any, dtype: torch.dtype | None, label: str) -> int:
    """Where a tensor's elements are, if all of them are really there, in order."""
    if not isinstance(tensor, Tensor) or (dtype is not None and tensor.dtype != dtype):
        got = getattr(tensor, "dtype", type(tensor).__name__)
        raise TypeError(f"the cpu backend needs {label} as a tensor of {dtype}, got {got}")
    if not (tensor.is_cpu and tensor.is_contiguous()) or tensor.is_neg():
        raise ValueError(f"the cpu backend needs contiguous CPU tensors, got {tensor.device}")
    try:
        address, storage = tensor.data_ptr(), tensor.untyped_storage()
        end = storage.data_ptr() + storage.nbytes()
    except RuntimeError as error:
        raise UnsupportedTransform(f"a tensor without memory of its own, as {label} is") from error
    size = tensor.nbytes
    if size and (not address or address + size > end):
        raise ValueError(f"the memory of {label} has been freed or shrunk")
    return address
