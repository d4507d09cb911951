"""Loading and launching kernels through the CUDA driver."""

import ctypes
import functools
import importlib
import struct
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..common.precision import wide_type
from ..common.torch_internals import current_stream
from .signatures import SIGNATURES
from .variants import CHUNK_BYTES, THREADS, Variant, divide_up

Field = Tensor | int | float | None

_COUNTERS = 2**14  # for each stream; more than the blocks that a launch is ever split into
_COUNTER_BYTES = 4
_Parameters = ctypes.c_char_p * 1
_counters: dict[tuple[torch.device, int], int] = {}

# What the driver answers when the fault lies in an image or its launch. Any other error, such as
# one that an earlier kernel left behind, says nothing about ours.
_REFUSALS = {
    "CUDA_ERROR_INVALID_IMAGE",
    "CUDA_ERROR_INVALID_SOURCE",
    "CUDA_ERROR_INVALID_PTX",
    "CUDA_ERROR_INVALID_VALUE",
    "CUDA_ERROR_UNSUPPORTED_PTX_VERSION",
    "CUDA_ERROR_JIT_COMPILER_NOT_FOUND",
    "CUDA_ERROR_NO_BINARY_FOR_GPU",
    "CUDA_ERROR_NOT_FOUND",
    "CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES",
}


class KernelRefused(RuntimeError):
    """The driver cannot load or launch a kernel as it was compiled."""


def ordinal(device: torch.device) -> int:
    """The driver's number for a tensor's device."""
    if device.type != "cuda":
        raise ValueError(f"the cuda backend needs CUDA tensors, got {device}")
    return device.index


def architecture(device: torch.device) -> int:
    """The compute capability as one number, such as 89."""
    return _architecture(ordinal(device))


@functools.cache
def _architecture(number: int) -> int:
    major, minor = torch.cuda.get_device_capability(number)
    return 10 * major + minor


@functools.cache
def multiprocessors(device: torch.device) -> int:
    return _multiprocessors(ordinal(device))


def _multiprocessors(number: int) -> int:
    count: int = torch.cuda.get_device_properties(number).multi_processor_count
    return count


def is_capturing(device: torch.device) -> bool:
    """Whether work on torch's current stream is going into a CUDA graph."""
    if current_stream(ordinal(device)) == 0:  # the default stream cannot be captured
        return False
    with torch.cuda.device(device):
        return torch.cuda.is_current_stream_capturing()


def discard_counters() -> None:
    """A kernel that has proved wrong may not have left them at zero."""
    _counters.clear()


class _Kernel(NamedTuple):
    function: Any
    layout: struct.Struct
    inputs: list[tuple[int, torch.dtype | None]]  # the place and dtype of each tensor
    outputs: list[tuple[int, torch.dtype | None]]
    counters: int | None  # their place


class Module:
    """A compiled variant, loaded on one GPU for the life of the process."""

    def __init__(self, image: bytes, variant: Variant, device: torch.device) -> None:
        self._device, self._ordinal, self._driver = device, ordinal(device), _driver()
        (handle,) = _call("cuDeviceGet", self._ordinal)
        (self._context,) = _call("cuDevicePrimaryCtxRetain", handle)
        self._context_address = int(self._context)
        _call("cuCtxPushCurrent", self._context)
        try:
            (module,) = _call("cuModuleLoadData", image)
            # All at once, since the driver may load lazily, which it must not do in a capture.
            self._kernels = {
                name: _find_kernel(module, name, letters, variant.dtype)
                for name, letters in SIGNATURES[variant.family].items()
            }
        finally:
            _call("cuCtxPopCurrent")

    def launch(self, name: str, blocks: int, *fields: Field) -> None:
        """Queue a kernel on torch's current stream. `fields` fill its struct.

        A tensor that is only read is copied first if its dtype, strides or address do not suit.
        One that is written is the caller's own, and must be contiguous and on this GPU.
        """
        if blocks == 0:
            return
        function, layout, inputs, outputs, counters = self._kernels[name]
        values: list[Any] = [*fields]
        device, driver = self._device, self._driver
        temporaries = []  # must outlive the next allocation
        for place, dtype in inputs:
            tensor = values[place]
            if tensor is None:
                values[place] = 0
                continue
            values[place] = address = tensor.data_ptr()
            suits = (dtype is None or tensor.dtype is dtype) and address % CHUNK_BYTES == 0
            if not (suits and tensor.device == device and tensor.is_contiguous()):
                temporaries.append(self._suitable_copy(tensor, dtype))
                values[place] = temporaries[-1].data_ptr()
        for place, dtype in outputs:
            tensor = values[place]
            if tensor is not None and dtype is not None and tensor.dtype is not dtype:
                raise TypeError(f"{name} writes a tensor of {dtype}, got {tensor.dtype}")
            values[place] = 0 if tensor is None else tensor.data_ptr()
        stream = current_stream(self._ordinal)
        # Autograd's threads start with no context, and any thread may have another GPU's.
        _, context = driver.cuCtxGetCurrent()
        is_current = int(context) == self._context_address
        if not is_current:
            _call("cuCtxPushCurrent", self._context)
        try:
            if counters is not None and values[counters]:
                values[counters] = self._zeroed_counters(values[counters], stream, temporaries)
            parameters = _Parameters(layout.pack(*values))
            (status,) = driver.cuLaunchKernel(
                function, blocks, 1, 1, THREADS, 1, 1, 0, stream, parameters, 0
            )
        finally:
            if not is_current:
                _call("cuCtxPopCurrent")
        if status:
            _check("cuLaunchKernel", status)

    def launch_threads(self, name: str, threads: int, *fields: Field) -> None:
        self.launch(name, divide_up(threads, THREADS), *fields)

    def _suitable_copy(self, tensor: Tensor, dtype: torch.dtype | None) -> Tensor:
        if tensor.device != self._device:
            raise ValueError(f"expected a tensor on {self._device}, got {tensor.device}")
        return tensor.to(dtype or tensor.dtype, memory_format=torch.contiguous_format, copy=True)

    def _zeroed_counters(self, count: int, stream: int, temporaries: list[Tensor]) -> int:
        """Kernels leave their counters at zero, so the launches of one stream can share them."""
        # A graph needs its own, since it may be replayed beside the stream that it came from.
        if count > _COUNTERS or (stream and is_capturing(self._device)):
            temporaries.append(torch.zeros(count, dtype=torch.int32, device=self._device))
            return temporaries[-1].data_ptr()
        key = (self._device, stream)
        if key not in _counters:
            # Not from torch, whose allocator may be serving a graph's private pool just now.
            (address,) = _call("cuMemAlloc", _COUNTERS * _COUNTER_BYTES)
            _call("cuMemsetD32Async", address, 0, _COUNTERS, stream)
            _counters[key] = int(address)
        return _counters[key]


def _find_kernel(module: Any, name: str, letters: str, dtype: torch.dtype) -> _Kernel:
    (function,) = _call("cuModuleGetFunction", module, name.encode())
    dtypes = {
        "e": dtype,
        "w": wide_type(dtype),
        "f": torch.float64,
        "i": torch.int32,
        "l": torch.int64,
        "v": None,
    }
    inputs = [(place, dtypes[letter]) for place, letter in enumerate(letters) if letter in dtypes]
    outputs = [(p, dtypes[letter.lower()]) for p, letter in enumerate(letters) if letter.isupper()]
    layout = struct.Struct("".join("d" if letter == "d" else "q" for letter in letters))
    return _Kernel(
        function, layout, inputs, outputs, letters.index("c") if "c" in letters else None
    )


@functools.cache
def _driver() -> Any:
    driver = importlib.import_module("cuda.bindings.driver")
    _check("cuInit", *driver.cuInit(0))
    return driver


def _call(name: str, *arguments: Any) -> list[Any]:
    status, *results = getattr(_driver(), name)(*arguments)
    _check(name, status)
    return list(results)


def _check(name: str, status: Any) -> None:
    if not status:
        return
    if status.name == "CUDA_ERROR_OUT_OF_MEMORY":
        raise torch.OutOfMemoryError(f"{name} ran out of GPU memory")
    kind = KernelRefused if status.name in _REFUSALS else RuntimeError
    raise kind(f"{name} failed with {status.name}")
