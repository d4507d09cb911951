"""Loading and calling the native kernels."""

import ctypes
import functools
import os
import struct
from collections.abc import Iterable
from importlib import resources
from typing import Any, NamedTuple

import torch
from torch import Tensor

from sparselight.forks import FORKS

from ..common.tracers import UnsupportedTransform
from .signatures import SIGNATURES, Pending, c_types, parameters

_ISA_VARIABLE = "SPARSELIGHT_CPU_ISA"
_OUT_OF_MEMORY = 1  # mirrored in runtime.h
# The builds beside the portable one, from the slowest on. isa.cpp has a bit for each.
_EXTENDED_ISAS = ("avx2", "avx2_vnni", "avx512", "avx512_vnni", "avx512_bf16", "neon_dot")

_REAL_TYPES = {4: torch.float32, 8: torch.float64}
_FIXED_TYPES = {
    "float*": torch.float32,
    "bfloat16*": torch.bfloat16,
    "double*": torch.float64,
    "int64*": torch.int64,
    "int32*": torch.int32,
    "plan": torch.uint8,
}
_HALF_TYPES = (torch.float16, torch.bfloat16)


class _Input(NamedTuple):
    """A tensor that an entry point reads."""

    place: int  # among the arguments
    dtype: torch.dtype | None  # None for the call's own float type
    is_optional: bool
    label: str


class _Entry(NamedTuple):
    """An entry point, and where its tensors are among its arguments."""

    function: Any
    inputs: list[_Input]
    results: list[int]
    plan: int | None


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
    library.sl_processor_features.argtypes = ()
    for name in SIGNATURES:
        if hasattr(library, f"sl_{name}"):  # only one build has those of bfloat16
            getattr(library, f"sl_{name}").argtypes = c_types(name)
    return library


@functools.cache
def available_isas() -> tuple[str, ...]:
    """The instruction sets that this processor can run, the best one last."""
    portable = "neon" if os.path.exists(library_path("neon")) else "baseline"
    features = _load(portable).sl_processor_features()
    usable = (isa for bit, isa in enumerate(_EXTENDED_ISAS) if features >> bit & 1)
    return (portable, *(isa for isa in usable if os.path.exists(library_path(isa))))


@functools.cache
def active_isa() -> str:
    isa = os.environ.get(_ISA_VARIABLE) or available_isas()[-1]
    if isa not in available_isas():
        raise ValueError(
            f"{_ISA_VARIABLE} is {isa!r}, but this processor runs {', '.join(available_isas())}"
        )
    return isa


def multiplies_bfloat16() -> bool:
    """Whether the build in use has the entry points of bfloat16.cpp."""
    return active_isa() == "avx512_bf16"


def int64_array(values: Iterable[int]) -> bytes:
    """Values for a C array; they wrap around, as arithmetic on keys does."""
    wrapped = [value % 2**64 for value in values]
    return struct.pack(f"{len(wrapped)}Q", *wrapped)


def call(name: str, *arguments: Any) -> None:
    """Call `sl_<name>(*arguments, threads)`, with each input checked against its signature.

    Inputs of half precision, and strided ones, are copied into the form that the kernel reads.
    """
    function, inputs, results, plan = _entry(active_isa(), name)
    values = [*arguments]
    readable = []  # keeps any copies alive
    for place, dtype, is_optional, label in inputs:
        tensor = arguments[place]
        if tensor is None and is_optional:
            continue
        dtype = dtype or _REAL_TYPES[arguments[0]]
        if tensor is None or tensor.dtype is not dtype or not tensor.is_cpu:
            tensor = _converted(tensor, dtype, label)
        readable.append(tensor.contiguous())
        values[place] = _address_of(readable[-1], label, name)
    for place in results:
        values[place] = arguments[place].data_ptr()
    if plan is not None:
        values[plan + 1 : plan + 1] = [arguments[plan].nbytes]

    # OpenMP's threads do not survive a fork, and waiting for them would hang.
    status = function(*values, 1 if FORKS else torch.get_num_threads())
    if status == _OUT_OF_MEMORY:
        raise MemoryError(f"not enough memory for sparselight's {name}")
    if status:
        raise ValueError(f"the kernel map does not belong to the arguments of {name}")


def call_for_result(name: str, dtype: torch.dtype, *arguments: Any) -> Tensor:
    """Call a kernel that finds out how large its flat result is, and then let it write that.

    The kernel may read its inputs again when it writes, so they must need no copy.
    """
    pending = Pending()
    try:
        call(name, *arguments, pending)
        result = torch.empty(pending.bytes // dtype.itemsize, dtype=dtype, device="cpu")
        call("write_pending", pending, result)
    except BaseException:
        call("discard_pending", pending)
        raise
    return result


@functools.cache
def _entry(isa: str, name: str) -> _Entry:
    inputs, results, plan = [], [], None
    for place, (kind, label) in enumerate(parameters(name)):
        if kind.endswith("!"):
            results.append(place)
        elif "*" in kind or kind == "plan":
            dtype = _FIXED_TYPES.get(kind.removesuffix("?"))
            inputs.append(_Input(place, dtype, kind.endswith("?"), label))
        if kind == "plan":
            plan = place
    return _Entry(getattr(_load(isa), f"sl_{name}"), inputs, results, plan)


def _address_of(tensor: Tensor, label: str, kernel: str) -> int:
    """A contiguous tensor's address, once it is clear that the memory there holds its values."""
    try:
        address, available = tensor.data_ptr(), tensor.untyped_storage().nbytes()
    except RuntimeError as error:
        raise UnsupportedTransform(f"a tensor without memory of its own, in {kernel}") from error
    if tensor.is_neg():
        raise ValueError(f"the memory of {label} is a negated view")
    used = tensor.nbytes
    if used and (not address or tensor.storage_offset() * tensor.itemsize + used > available):
        raise ValueError(f"the memory of {label} has been freed or shrunk")
    return address


def _converted(tensor: Tensor | None, dtype: torch.dtype, label: str) -> Tensor:
    """Widen an input of half precision. Any other that does not fit is an error."""
    if tensor is not None and not tensor.is_cpu:
        raise ValueError(f"the cpu backend needs CPU tensors, got {label} on {tensor.device}")
    if tensor is None or tensor.dtype not in _HALF_TYPES or dtype != torch.float32:
        got = getattr(tensor, "dtype", None)
        raise TypeError(f"the cpu backend needs {label} as a tensor of {dtype}, got {got}")
    return tensor.float()
