"""Runs torch on the CPU as if on a GPU, and counts what a real one would launch and wait for.

Memory is the GPU's unless it is known to be the host's: `to_host` marks it so, as does making a
tensor without naming the GPU. Tensors on the GPU report the device `cpu:0`, and the others `cpu`.
"""

import functools
import os
import traceback
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar
from unittest import mock
from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

T = TypeVar("T")

GPU = torch.device("cpu", 0)
HOST = torch.device("cpu")

_ALLOCATIONS = {"empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided"}
_ALIASES = {"_unsafe_view", "resize_", "set_", "record_stream"}  # that torch does not call views
# The result is a number, or has a size that depends on the values, or they are checked.
_READING_BACK = {
    *("_local_scalar_dense", "item", "is_nonzero", "equal", "allclose", "_linalg_check_errors"),
    *("nonzero", "nonzero_numpy", "argwhere", "masked_select", "bincount"),
    *("_unique", "_unique2", "unique_dim", "unique_consecutive", "unique_dim_consecutive"),
}
_INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}
_FROM_DATA = ("tensor", "as_tensor", "asarray", "from_numpy")
_FACTORIES = ("empty", "zeros", "ones", "full", "arange", "linspace", "eye", "scalar_tensor")
_RANDOM_FACTORIES = ("rand", "randn", "randint", "randperm")


@dataclass
class Counts:
    """Launches by operator or kernel, and synchronisations by cause and source line."""

    launches: Counter[str] = field(default_factory=Counter)
    synchronisations: Counter[str] = field(default_factory=Counter)


class PretendGpu(TorchDispatchMode):
    """Use it through `running`. What is the host's stays so from one block to the next."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.counts = Counts()
        self._is_pinned: WeakKeyDictionary[Any, bool] = WeakKeyDictionary()  # of host storages
        self._is_muted = False

    @contextmanager
    def running(self) -> Iterator[Counts]:
        """Count what happens in the block. `Tensor.to` takes `cuda` for this GPU too."""
        self.counts = Counts()
        with ExitStack() as stack:
            for owner, name, replacement in self._replacements():
                stack.enter_context(mock.patch.object(owner, name, replacement))
            with self:
                yield self.counts

    def to_host(self, tensors: T, pinned: bool = False) -> T:
        """Declare that the memory of a tensor, or of a tree of them, is the host's."""
        for tensor in _tensors_in(tensors):
            self._is_pinned[tensor.untyped_storage()] = pinned
        return tensors

    def is_host(self, tensor: Tensor) -> bool:
        return tensor.untyped_storage() in self._is_pinned

    def is_pinned(self, tensor: Tensor) -> bool:
        return self._is_pinned.get(tensor.untyped_storage(), False)

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        result = func(*args, **kwargs)
        if self._is_muted:
            return result
        name, inputs = func.overloadpacket.__name__, _tensors_in((args, kwargs))
        if name == "lift_fresh":  # a list or a number that is used as an index or assigned
            return self.to_host(result)
        if func.is_view or torch.Tag.inplace_view in func.tags or name in _ALIASES:
            return result
        if inputs and all(map(self.is_host, inputs)):
            return self.to_host(result) if not func._schema.is_mutable else result
        if name in _ALLOCATIONS:
            return result.zero_()  # a kernel that is only counted leaves its output as it is
        if name == "copy_":
            non_blocking = args[2] if len(args) > 2 else kwargs.get("non_blocking", False)
            self._count_copy(args[1], args[0], non_blocking)
        elif func.namespace != "profiler":
            self.counts.launches[f"{func.namespace}.{name}"] += 1
            if self._waits(func, args, kwargs):
                self._count_wait(name)
        return result

    def _waits(self, func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
        name = func.overloadpacket.__name__
        if name in _READING_BACK:
            return True
        if name == "repeat_interleave":
            return kwargs.get("output_size") is None
        from_host = [tensor for tensor in _tensors_in((args, kwargs)) if self.is_host(tensor)]
        if name in _INDEXING:
            indices = _tensors_in(args[1])
            has_mask = any(index.dtype in (torch.bool, torch.uint8) for index in indices)
            return has_mask or bool(from_host)
        # A lone number on the host travels as an argument of the kernel.
        return any(tensor.dim() > 0 for tensor in from_host)

    def _count_copy(self, source: Tensor, target: Tensor, non_blocking: bool) -> None:
        on_host = [tensor for tensor in (source, target) if self.is_host(tensor)]
        if len(on_host) == 2:
            return
        self.counts.launches["copy to or from the host" if on_host else "aten.copy_"] += 1
        if on_host and not non_blocking:
            self._count_wait("a blocking copy")
        elif on_host and not self.is_pinned(on_host[0]):
            self._count_wait("a copy of memory that is not pinned")

    def _count_wait(self, cause: str) -> None:
        self.counts.synchronisations[f"{cause} at {_calling_line()}"] += 1

    @contextmanager
    def _muted(self) -> Iterator[None]:
        before, self._is_muted = self._is_muted, True
        try:
            yield
        finally:
            self._is_muted = before

    # On the CPU the following calls reach no operator, or none that tells where the memory is.

    def _replacements(self) -> Iterator[tuple[Any, str, Any]]:
        yield Tensor, "device", property(lambda tensor: HOST if self.is_host(tensor) else GPU)
        yield Tensor, "is_pinned", lambda tensor: self.is_pinned(tensor)
        yield Tensor, "pin_memory", lambda tensor, device=None: self._pin(tensor)
        yield Tensor, "to", self._moving(Tensor.to)
        yield Tensor, "cpu", lambda tensor: tensor.to(HOST)
        yield (
            Tensor,
            "cuda",
            lambda tensor, device=None, non_blocking=False: tensor.to(
                GPU, non_blocking=non_blocking
            ),
        )
        yield (
            Tensor,
            "new_tensor",
            lambda tensor, data, **options: torch.tensor(
                data, **{"dtype": tensor.dtype, "device": tensor.device, **options}
            ),
        )
        for name in ("tolist", "numpy"):
            yield Tensor, name, self._reading(getattr(Tensor, name))
        for name in _FROM_DATA:
            yield torch, name, self._from_data(getattr(torch, name))
        for name in (*_FACTORIES, *_RANDOM_FACTORIES):
            yield torch, name, self._placing(getattr(torch, name))
        for owner in (torch.cuda, torch.accelerator):
            yield owner, "synchronize", lambda device=None: self._count_wait("synchronize")

    def _pin(self, tensor: Tensor) -> Tensor:
        if not self.is_host(tensor):
            raise RuntimeError("only the host's memory can be pinned")
        return tensor if self.is_pinned(tensor) else self.to_host(tensor.clone(), pinned=True)

    def _moving(self, to: Any) -> Callable[..., Tensor]:
        def moving(tensor: Tensor, *args: Any, copy: bool = False, **kwargs: Any) -> Tensor:
            parse: Any = torch._C._nn._parse_to
            device, dtype, non_blocking, _ = parse(*args, **kwargs)
            if args and isinstance(args[0], Tensor):
                device = args[0].device
            if device is None or _is_gpu(device) != self.is_host(tensor):  # it stays where it is
                converted: Tensor = to(tensor, dtype=dtype, copy=copy)
                return converted
            with self._muted():
                moved: Tensor = to(tensor, dtype=dtype, copy=True)
            if not _is_gpu(device):
                self.to_host(moved, pinned=non_blocking)  # as torch allocates it
            self._count_copy(tensor, moved, non_blocking)
            return moved

        return moving

    def _reading(self, read: Any) -> Callable[..., Any]:
        return lambda tensor, **options: read(tensor.to(HOST), **options)

    def _from_data(self, make: Any) -> Callable[..., Tensor]:
        @functools.wraps(make)
        def from_data(data: Any, *args: Any, device: Any = None, **kwargs: Any) -> Tensor:
            if isinstance(data, Tensor):
                made: Tensor = make(data, *args, **kwargs)
            else:
                for tensor in _tensors_in(data):  # each number in a list is read by itself
                    tensor.to(HOST)
                with self._muted():
                    made = self.to_host(make(data, *args, **kwargs))
            return made.to(device=device)

        return from_data

    def _placing(self, make: Any) -> Callable[..., Tensor]:
        @functools.wraps(make)
        def placing(*args: Any, device: Any = None, pin_memory: bool = False, **kwargs: Any) -> Any:
            if _is_gpu(device) or kwargs.get("out") is not None:
                return make(*args, **kwargs)
            with self._muted():
                return self.to_host(make(*args, **kwargs), pin_memory)

        return placing


def _is_gpu(device: torch.device | str | None) -> bool:
    return device is not None and torch.device(device) != HOST


def _tensors_in(tree: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)]


def _calling_line() -> str:
    """The innermost line that is neither torch's nor in this file."""
    hidden = (os.path.dirname(torch.__file__) + os.sep, __file__)
    frame = next(f for f in traceback.extract_stack()[::-1] if not f.filename.startswith(hidden))
    return f"{'/'.join(Path(frame.filename).parts[-2:])}:{frame.lineno}"
