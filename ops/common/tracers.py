"""Torch's transforms and tracers: noticing them, and refusing those that would go wrong.

Compiled kernels read raw memory, so a transform that wraps tensors or records calls cannot see
their work.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling

from . import torch_internals

_FUNC = "torch.func's transforms, such as grad, jvp and vmap"
_jit: Any = torch.jit  # its public `is_tracing` has no types


class UnsupportedTransform(NotImplementedError):
    """Raised with the name of what was tried; the message adds what is supported instead."""

    def __str__(self) -> str:
        return (
            f"sparselight's operators do not support {self.args[0]}. They have first derivatives "
            "only, by backward() or torch.autograd.grad, and work with torch.compile, autocast "
            "and torch.utils.checkpoint"
        )


def is_watched_by_torch() -> bool:
    """Whether the compiler, a transform or a dispatch mode must see each operator that runs."""
    return is_dynamo_compiling() or torch_internals.is_intercepted()


def is_exporting() -> bool:
    """Whether `torch.export` is recording. Torch 2.10's own answer is yes in the compiler too."""
    return not is_dynamo_compiling() and torch.compiler.is_exporting()


def needs_gradient(arguments: Iterable[Any]) -> bool:
    if is_dynamo_compiling():
        tensors = [argument for argument in arguments if isinstance(argument, Tensor)]
        return torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)
    return torch.is_grad_enabled() and torch_internals.any_requires_grad(arguments)


def refuse_transformed(arguments: Iterable[Any]) -> None:
    """Raise if a tensor carries a tangent, or is wrapped by `torch.func`."""
    if is_dynamo_compiling() or not torch_internals.is_intercepted():
        return
    for tensor in arguments:
        if not isinstance(tensor, Tensor):
            continue
        if torch_internals.is_func_wrapper(tensor):
            raise UnsupportedTransform(_FUNC)
        if forward_ad.unpack_dual(tensor).tangent is not None:
            raise UnsupportedTransform("forward-mode derivatives")


def refuse_recording() -> None:
    """Raise if sites or maps cannot be made now.

    A recorded graph would hold them whatever it is later given, and those that `torch.func` wraps
    would be unusable in their caches afterwards.
    """
    if not torch_internals.is_intercepted():
        return
    # Some transforms, such as grad, wrap even the tensors that are made while they run.
    if torch_internals.in_func_transform() and torch_internals.is_func_wrapper(torch.empty(0)):
        raise UnsupportedTransform(_FUNC)
    if _jit.is_tracing() or (
        torch_internals.in_dispatch_mode() and torch_internals.in_proxy_or_fake_mode()
    ):
        raise UnsupportedTransform(
            "making these sites or kernel maps under a tracer. For any sites use torch.export or "
            "sparselight.export_onnx. To trace on fixed sites, run the network on them once, then "
            "trace with_features"
        )
