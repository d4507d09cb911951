"""Torch's transforms and tracers: noticing them, and refusing those that would go wrong.

Compiled kernels read raw memory, so a transform that wraps tensors or records calls cannot see
their work. All that the operators ask torch privately about this is here.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

_FUNC = "torch.func's transforms, such as grad, jvp and vmap"


class UnsupportedTransform(NotImplementedError):
    """Takes the words for what is not supported, and adds what is."""

    def __str__(self) -> str:
        return (
            f"sparselight's operators do not support {self.args[0]}. They have first derivatives "
            "only, by backward() or torch.autograd.grad, and work with torch.compile, autocast "
            "and torch.utils.checkpoint"
        )


def is_traced(tensor: Tensor) -> bool:
    """Whether something needs to see a call on this tensor pass through torch's dispatcher."""
    return (
        type(tensor) not in (Tensor, torch.nn.Parameter)
        or tensor.is_meta
        or torch._C._len_torch_dispatch_stack() > 0
        or torch._C._get_tracing_state() is not None
        or torch.compiler.is_compiling()
    )


def needs_gradient(arguments: Iterable[Any]) -> bool:
    return torch.is_grad_enabled() and bool(torch._C._any_requires_grad(*arguments))


def refuse_transformed(arguments: Iterable[Any]) -> None:
    """Raise if a tensor carries a tangent, or is wrapped by `torch.func`."""
    if forward_ad._current_level < 0 and not torch._C._are_functorch_transforms_active():
        return
    for tensor in arguments:
        if not isinstance(tensor, Tensor):
            continue
        if torch._C._functorch.is_functorch_wrapped_tensor(tensor):
            raise UnsupportedTransform(_FUNC)
        if forward_ad.unpack_dual(tensor).tangent is not None:
            raise UnsupportedTransform("forward-mode derivatives")


def refuse_recording() -> None:
    """Raise if sites or maps cannot be made now.

    A recorded graph would hold them whatever it is later given, and those that `torch.func` wraps
    would be unusable in their caches afterwards.
    """
    functorch = torch._C._functorch
    if torch._C._are_functorch_transforms_active() and functorch.is_functorch_wrapped_tensor(
        torch.empty(0)
    ):
        raise UnsupportedTransform(_FUNC)
    is_recording = torch._C._get_tracing_state() is not None
    if not is_recording and torch._C._len_torch_dispatch_stack() > 0:
        modes = torch._C._TorchDispatchModeKey
        is_recording = any(torch._C._get_dispatch_mode(key) for key in (modes.PROXY, modes.FAKE))
    if is_recording:
        raise UnsupportedTransform(
            "making sites or kernel maps under torch.jit.trace, ONNX export or another tracer. "
            "To trace on fixed sites, run the network on them once, then trace with_features"
        )
