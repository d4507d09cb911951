"""Registering operators with `torch.library`."""

from collections.abc import Callable
from typing import Any, NoReturn, TypeVar, cast

import torch

Kernel = TypeVar("Kernel", bound=Callable[..., Any])


def _refuse_second_derivative(*_: Any) -> NoReturn:
    raise NotImplementedError("sparselight's operators have first derivatives only")


def custom_op(
    fake: Callable[..., Any],
    backward: Callable[..., Any] = _refuse_second_derivative,
    setup_context: Callable[..., None] | None = None,
) -> Callable[[Kernel], Kernel]:
    """Turn `_name` into `torch.ops.sparselight.name`.

    Unlike `torch.library.custom_op`, this does not load the compiler at the first call.
    """

    def register(kernel: Kernel) -> Kernel:
        name = kernel.__name__.lstrip("_")
        qualified = f"sparselight::{name}"
        torch.library.define(qualified, torch.library.infer_schema(kernel, mutates_args=()))
        torch.library.impl(qualified, "default", kernel)
        torch.library.register_fake(qualified, fake)
        torch.library.register_autograd(qualified, backward, setup_context=setup_context)
        return cast(Kernel, getattr(torch.ops.sparselight, name).default)

    return register
