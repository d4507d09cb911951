"""Registering operators with `torch.library`."""

from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any, NoReturn, TypeVar, cast

import torch
from torch.compiler import is_dynamo_compiling

from .torch_internals import any_requires_grad, bare_apply, is_intercepted
from .transforms import UnsupportedTransform, refuse_transformed

Kernel = TypeVar("Kernel", bound=Callable[..., Any])

_PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)


def _refuse_second_derivative(*_: Any) -> NoReturn:
    raise UnsupportedTransform("second derivatives")


def for_backward(*operators: Any) -> Sequence[Any]:
    """The operators, or their bare kernels if nothing records or watches this backward pass."""
    if torch.is_grad_enabled() or is_intercepted():
        return operators
    return tuple(map(attrgetter("kernel"), operators))


def custom_op(
    fake: Callable[..., Any],
    backward: Callable[..., Any] = _refuse_second_derivative,
    setup_context: Callable[..., None] | None = None,
) -> Callable[[Kernel], Kernel]:
    """A decorator that registers the function `_name` as `torch.ops.sparselight.name`.

    Unlike `torch.library.custom_op`, this does not load the compiler at the first call. And unless
    something is tracing, calls go around the dispatcher, which costs more than a small kernel.

    The kernel checks its tensors' shapes against each other, since it is also reached from traced
    graphs, and from backward passes whose saved tensors `.data =` may have replaced.
    """

    def register(kernel: Kernel) -> Kernel:
        name = kernel.__name__.lstrip("_")
        qualified = f"sparselight::{name}"
        torch.library.define(qualified, torch.library.infer_schema(kernel, mutates_args=()))
        torch.library.impl(qualified, "default", kernel)
        torch.library.register_fake(qualified, fake)
        torch.library.register_autograd(qualified, backward, setup_context=setup_context)
        registered = getattr(torch.ops.sparselight, name).default

        def forward(ctx: Any, *arguments: Any) -> Any:
            output = kernel(*arguments)
            if setup_context is not None:
                setup_context(ctx, arguments, output)
            return output

        rules = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
        apply = bare_apply(type(name, (torch.autograd.Function,), rules))

        def call(*arguments: Any) -> Any:
            if is_dynamo_compiling():
                return registered(*arguments)
            first = arguments[0]
            if is_intercepted() or type(first) not in _PLAIN_TYPES or first.is_meta:
                refuse_transformed(arguments)
                return registered(*arguments)
            if torch.is_grad_enabled() and any_requires_grad(arguments):
                return apply(*arguments)
            return kernel(*arguments)

        vars(call)["kernel"] = kernel
        return cast(Kernel, call)

    return register
