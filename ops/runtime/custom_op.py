"""Registering operators with `torch.library`."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from itertools import compress
from typing import Any, NoReturn, TypeVar, cast

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from ..common.torch_internals import any_requires_grad, bare_apply, is_intercepted
from ..common.tracers import UnsupportedTransform, refuse_transformed

Kernel = TypeVar("Kernel", bound=Callable[..., Any])
Grads = Mapping[str, Tensor | None]

_PLAIN_TYPES = (Tensor, torch.nn.Parameter)


def _refuse_second_derivative(*_: Any) -> NoReturn:
    raise UnsupportedTransform("second derivatives")


def custom_op(
    fake: Callable[..., Any],
    backward: Callable[..., Grads] = _refuse_second_derivative,
    save: Callable[..., None] = lambda *_: None,
) -> Callable[[Kernel], Kernel]:
    """A decorator that registers the function `_name` as `torch.ops.sparselight.name`.

    A parameter may be a `NamedTuple`. Torch then sees its fields as arguments of their own.

    Unlike `torch.library.custom_op`, this does not load the compiler at the first call. And unless
    something is tracing, calls go around the dispatcher, which costs more than a small kernel.

    The kernel checks its tensors' shapes against each other, since it is also reached from traced
    graphs, and from backward passes whose saved tensors `.data =` may have replaced.

    Args:
        fake: takes the kernel's arguments, and gives empty results of the right shapes.
        backward: takes `(ctx, wanted, *output_grads)`, and gives gradients by the names of the
            parameters or fields. `wanted` holds the names of those that need one.
        save: takes `(ctx, output, *arguments)`, and keeps in `ctx` what `backward` needs.
    """

    def register(kernel: Kernel) -> Kernel:
        name, parameters = kernel.__name__.lstrip("_"), _Parameters(kernel)
        names, grouped = parameters.names, parameters.grouped

        def forward(ctx: Any, *flat: Any) -> Any:
            arguments = grouped(flat)
            output = kernel(*arguments)
            save(ctx, output, *arguments)
            return output

        def backward_in_order(ctx: Any, *output_grads: Any) -> tuple[Tensor | None, ...]:
            wanted = set(compress(names, ctx.needs_input_grad))
            grads = backward(ctx, wanted, *output_grads)
            return tuple([grads[name] if name in wanted else None for name in names])

        qualified = f"sparselight::{name}"
        torch.library.define(qualified, parameters.schema)
        torch.library.impl(qualified, "default", lambda *flat: kernel(*grouped(flat)))
        torch.library.register_fake(qualified, lambda *flat: fake(*grouped(flat)))
        torch.library.register_autograd(
            qualified,
            backward_in_order,
            setup_context=lambda ctx, inputs, output: save(ctx, output, *grouped(inputs)),
        )
        registered = getattr(torch.ops.sparselight, name).default
        rules = {"forward": staticmethod(forward), "backward": staticmethod(backward_in_order)}
        apply = bare_apply(type(name, (torch.autograd.Function,), rules))

        def call(*arguments: Any) -> Any:
            flat = _flattened(arguments)
            if is_dynamo_compiling():
                return registered(*flat)
            if is_intercepted() or type(flat[0]) not in _PLAIN_TYPES or flat[0].is_meta:
                refuse_transformed(flat)
                return registered(*flat)
            if torch.is_grad_enabled() and any_requires_grad(flat):
                return apply(*flat)
            return kernel(*arguments)

        return cast(Kernel, call)

    return register


class _Parameters:
    """A kernel's parameters as torch sees them, with each `NamedTuple` spread into its fields."""

    def __init__(self, kernel: Callable[..., Any]) -> None:
        signature, flat = inspect.signature(kernel), list[inspect.Parameter]()
        self._places: list[tuple[Any, Any]] = []  # a record's type and slice, or None and an index
        for parameter in signature.parameters.values():
            if hasattr(parameter.annotation, "_fields"):
                fields = inspect.signature(parameter.annotation).parameters.values()
                place = slice(len(flat), len(flat) + len(fields))
                self._places.append((parameter.annotation, place))
                # The dispatcher would leave out the last arguments if they equal their defaults.
                flat += [field.replace(default=field.empty) for field in fields]
            else:
                self._places.append((None, len(flat)))
                flat.append(parameter)
        self.names = [parameter.name for parameter in flat]

        def prototype() -> None: ...

        vars(prototype)["__signature__"] = signature.replace(parameters=flat)
        self.schema = torch.library.infer_schema(prototype, mutates_args=())

    def grouped(self, flat: Sequence[Any]) -> list[Any]:
        """The kernel's own arguments, from those that torch passes."""
        return [kind._make(flat[place]) if kind else flat[place] for kind, place in self._places]


def _flattened(arguments: Sequence[Any]) -> list[Any]:
    flat: list[Any] = []
    for argument in arguments:
        if isinstance(argument, tuple):
            flat.extend(argument)
        else:
            flat.append(argument)
    return flat
