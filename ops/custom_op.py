"""Registering operators with `torch.library`."""

from collections.abc import Callable
from typing import Any, NoReturn, TypeVar, cast

import torch

Kernel = TypeVar("Kernel", bound=Callable[..., Any])


def _refuse_second_derivative(*_: Any) -> NoReturn:
    raise NotImplementedError("sparselight's operators have first derivatives only")


def _is_traced(tensor: torch.Tensor) -> bool:
    return (
        type(tensor) not in (torch.Tensor, torch.nn.Parameter)
        or tensor.is_meta
        or torch._C._len_torch_dispatch_stack() > 0
        or torch._C._get_tracing_state() is not None
        or torch.compiler.is_compiling()
    )


def custom_op(
    fake: Callable[..., Any],
    backward: Callable[..., Any] = _refuse_second_derivative,
    setup_context: Callable[..., None] | None = None,
) -> Callable[[Kernel], Kernel]:
    """Turn `_name` into `torch.ops.sparselight.name`.

    Unlike `torch.library.custom_op`, this does not load the compiler at the first call. And unless
    something is tracing, calls go around the dispatcher, which costs more than a small kernel.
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
        direct: Any = type(name, (torch.autograd.Function,), rules)

        def call(*arguments: Any) -> Any:
            if _is_traced(arguments[0]):
                return registered(*arguments)
            if torch.is_grad_enabled() and torch._C._any_requires_grad(*arguments):
                return direct.apply(*arguments)
            return kernel(*arguments)

        return cast(Kernel, call)

    return register
