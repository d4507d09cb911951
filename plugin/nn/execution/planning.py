"""Planning: building all the sites and kernel maps that a network will need, before it runs."""

from typing import Any

import torch
from torch import nn

from sparselight.ops import SparseTensor
from sparselight.ops.common.torch_internals import let_size_vary
from sparselight.ops.core.sites import Parent, Sites
from sparselight.ops.core.tensor import on_sites, sites_of, unpack
from sparselight.ops.runtime.dispatch import backend_name, eager

from ..convolution import Convolution
from ..layer import ROLES, Layer, plan_children
from ..pooling import GlobalPool, Pool
from ..selection import Prune
from ..torch_modules import uncompiled
from .lowering import Lowering
from .steps import AddValues, Convolve, JoinValues, Keep, Normalize, Step, Swap, take


@eager
def plan(network: nn.Module, x: SparseTensor) -> SparseTensor:
    """Build the sites and kernel maps that `network` needs for `x`, and keep them with `x`.

    Planning reads the coordinates and no weight. What is left for the network is a function of
    tensors alone, so `torch.compile(network, fullgraph=True)` takes it as one graph, which serves
    any number of sites. Plan under `torch.no_grad()` to leave out what only backward needs.
    On a GPU, inference on planned sites can be captured in a CUDA graph.

    Planning stops at a layer whose sites depend on the features, such as `Prune`, or at a layer of
    your own that changes the grid and has no `plan_sites`. The layers after it build their maps
    when they run.

    Args:
        network: any module.
        x: its input, on the device where it will run.

    Returns:
        `x` itself. Any tensor on the same sites, as from `with_features`, shares the plans.

    >>> import sparselight as sl
    >>> network = sl.nn.Sequential(sl.nn.SubmanifoldConv(3, 8, dim=2), sl.nn.MaxPool(2))
    >>> x = sl.SparseTensor(torch.ones(2, 3), torch.tensor([[0, 4, 4], [0, 4, 5]]))
    >>> network(sl.plan(network, x)).features.shape
    torch.Size([1, 8])
    """
    features, sites, parent = unpack(x)
    let_size_vary(features, 0)
    _Planner(backend_name(x.device)).through(network, _outline(sites, parent))
    return x


class _Planner:
    """Follows sites through layers. None stands for a value that is dense, or is not known."""

    def __init__(self, backend: str) -> None:
        self.backend = backend

    def through(self, layer: Any, x: SparseTensor | None) -> SparseTensor | None:
        layer = uncompiled(layer)
        if x is None or isinstance(layer, Prune):
            return None
        if isinstance(layer, Convolution | Pool):
            route = layer._route(x)
            route.kernel_map.prepare(self.backend, route.reverse)
            return _outline(route.sites, route.parent)
        if isinstance(layer, GlobalPool):
            sites_of(x).sample_map.prepare(self.backend, reverse=True)
            return None
        if ROLES.get(type(layer)) == "container":
            sites_of(x).planned_for[id(layer)] = True
            lowering = Lowering()
            layer._add_steps(lowering)
            stack: list[SparseTensor | None] = [x]
            for step in lowering.steps:
                self._follow(step, stack)
            return stack[0]
        if type(layer) is nn.Sequential:
            for child in layer:
                x = self.through(child, x)
            return x
        if isinstance(layer, Layer):
            return layer.plan_sites(x, self.through)
        return plan_children(layer, x, self.through)

    def _follow(self, step: Step, stack: list[SparseTensor | None]) -> None:
        if isinstance(step, Keep | Swap):
            step.run_layers(stack)
        elif isinstance(step, JoinValues | AddValues):
            operands = (
                step.operands(stack) if isinstance(step, AddValues) else take(stack, step.count)
            )
            all_sites = {None if x is None else sites_of(x) for x in operands}
            stack.append(operands[0] if len(all_sites) == 1 else None)
        else:
            stack.append(self.through(step.layer, stack.pop()))
            if isinstance(step, Normalize | Convolve) and step.add is not None:
                self._follow(step.add, stack)


def _outline(sites: Sites, parent: Parent | None) -> SparseTensor:
    """A tensor on these sites whose features take no memory. The sites now count as planned."""
    sites.is_planned = True
    let_size_vary(sites.coords, 0)
    features = torch.empty((), device=sites.coords.device).expand(sites.count, 1)
    return on_sites(features, sites, parent)
