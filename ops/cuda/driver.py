"""Loading and launching kernels through the CUDA driver."""

import ctypes
import functools
import importlib
import struct
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from .variants import CHUNK_BYTES, THREADS, divide_up

Field = Tensor | int | float | None


def ordinal(device: torch.device) -> int:
    """The driver's number for a tensor's device."""
    if device.type != "cuda":
        raise ValueError(f"the cuda backend needs CUDA tensors, got {device}")
    return device.index


def current_stream(device: torch.device) -> int:
    stream: int = torch.cuda.current_stream(device).cuda_stream
    return stream


def architecture(device: torch.device) -> int:
    """The compute capability as one number, such as 89."""
    return _architecture(ordinal(device))


@functools.cache
def _architecture(number: int) -> int:
    major, minor = torch.cuda.get_device_capability(number)
    return 10 * major + minor


def aligned(tensor: Tensor) -> Tensor:
    """Contiguous, and starting where a 128-bit load may. A view can start anywhere."""
    tensor = tensor.contiguous()
    return tensor.clone() if tensor.data_ptr() % CHUNK_BYTES else tensor


class Module:
    """A compiled image, loaded on one GPU for the life of the process."""

    def __init__(self, image: bytes, device: torch.device, signatures: Mapping[str, str]) -> None:
        self._device, self._signatures = device, signatures
        self._functions: dict[str, Any] = {}
        _call("cuInit", 0)
        (handle,) = _call("cuDeviceGet", ordinal(device))
        (self._context,) = _call("cuDevicePrimaryCtxRetain", handle)
        with self._in_context():
            (self._handle,) = _call("cuModuleLoadData", image)

    def launch(self, name: str, blocks: int, *fields: Field) -> None:
        """Queue a kernel on torch's current stream. `fields` fill its struct, 8 bytes each."""
        if blocks == 0:
            return
        layout = "".join(map(_letter, fields))
        packed = struct.pack(layout.replace("p", "q"), *map(self._value, fields))
        parameters = (ctypes.c_char_p * 1)(packed)
        stream = _driver().CUstream(current_stream(self._device))
        with self._in_context():
            if name not in self._functions:
                (self._functions[name],) = _call("cuModuleGetFunction", self._handle, name.encode())
            if layout != self._signatures[name]:
                raise TypeError(f"{name} takes the fields {self._signatures[name]}, got {layout}")
            shape = (blocks, 1, 1, THREADS, 1, 1)
            address = ctypes.addressof(parameters)
            _call("cuLaunchKernel", self._functions[name], *shape, 0, stream, address, 0)

    def launch_threads(self, name: str, threads: int, *fields: Field) -> None:
        self.launch(name, divide_up(threads, THREADS), *fields)

    def _value(self, field: Field) -> int | float:
        if not isinstance(field, Tensor):
            return 0 if field is None else field
        if field.device != self._device or not field.is_contiguous():
            raise ValueError(f"expected a contiguous tensor on {self._device}, got {field.device}")
        return field.data_ptr()

    @contextmanager
    def _in_context(self) -> Iterator[None]:
        # Autograd's threads start with no context, and any thread may have another GPU's.
        _call("cuCtxPushCurrent", self._context)
        try:
            yield
        finally:
            _call("cuCtxPopCurrent")


def _letter(field: Field) -> str:
    """As in `signatures.py`."""
    if field is None or isinstance(field, Tensor):
        return "p"
    return "d" if isinstance(field, float) else "q"


@functools.cache
def _driver() -> Any:
    return importlib.import_module("cuda.bindings.driver")


def _call(name: str, *arguments: Any) -> list[Any]:
    status, *results = getattr(_driver(), name)(*arguments)
    if status == _driver().CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        raise torch.OutOfMemoryError(f"{name} ran out of GPU memory")
    if status:
        raise RuntimeError(f"{name} failed with {status.name}")
    return list(results)
