"""Running a container as the steps that it is lowered to."""

from collections.abc import Callable, Sequence
from typing import Any

from torch.compiler import is_dynamo_compiling

from sparselight.ops import SparseTensor
from sparselight.ops.common.tracers import is_exporting
from sparselight.ops.core.tensor import sites_of
from sparselight.ops.runtime.dispatch import is_observed

from ..layer import name_layer
from ..torch_modules import has_global_hooks
from .lowering import Lowering
from .planning import plan
from .steps import CallModule, SharedState, Stack, Step


def run_container(container: Any, add_steps: Callable[[Any, Lowering], None], x: Any) -> Any:
    """Apply the container to `x`. `add_steps` is its `_add_steps`, as our own class defines it."""
    needs_plans = is_dynamo_compiling() and type(x) is SparseTensor
    if needs_plans and id(container) not in sites_of(x).planned_for:
        plan(container, x)  # outside the graph, so that all the rest is in one
    by_layer = is_watched()
    lowering = Lowering(by_layer=by_layer)
    add_steps(container, lowering)
    stack = [x]
    run_steps(lowering.steps, stack, by_layer)
    return stack[0]


def is_watched() -> bool:
    """Whether hooks, observers or `torch.export` must see each layer or operator by itself."""
    return has_global_hooks() or is_observed() or is_exporting()


def run_steps(steps: Sequence[Step], stack: Stack, by_layer: bool) -> None:
    run = SharedState(steps)
    for step in steps:
        try:
            if by_layer:
                step.run_layers(stack)
            else:
                step.run(stack, run)
        except (ValueError, TypeError) as error:
            # A module that is called names itself.
            if step.layer is not None and type(step) is not CallModule:
                name_layer(error, step.layer)
            raise
