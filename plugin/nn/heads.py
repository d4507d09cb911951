"""A network's head: the last part, whose width the task decides. There may be several, by name."""

from collections.abc import Mapping
from typing import Any

from torch import nn

from .layer import Follow, Layer
from .windows import Window

HEAD = "head"  # the name that declares a network's head
MAIN = "main"  # among several heads, the usual name of the one for the task itself


class Heads(Layer, nn.ModuleDict):
    """Run every head on the same input, and give their outputs by name.

    Args:
        heads: a module for each name.

    Shape:
        One value to a mapping with an entry for each head.

    >>> import torch
    >>> import sparselight as sl
    >>> sl.nn.Heads({"same": sl.nn.Identity(), "positive": sl.nn.ReLU()})(torch.tensor([[-1.0]]))
    {'same': tensor([[-1.]]), 'positive': tensor([[0.]])}
    """

    gives = "mapping"

    def __init__(self, heads: Mapping[str, nn.Module]) -> None:
        super().__init__()
        if not heads:
            raise ValueError("expected at least one head")
        self.update(heads)

    def forward(self, x: Any) -> dict[str, Any]:
        """Return each head's output for `x`."""
        return {name: head(x) for name, head in self.items()}

    def windows(self, dim: int) -> list[Window] | None:
        """Unknown, since each head may have a grid of its own."""
        return None

    def plan_sites(self, x: Any, follow: Follow) -> None:
        for head in self.values():
            follow(head, x)


def head_path(network: nn.Module) -> str | None:
    """The dotted name of a network's head; None if it has no weights.

    A network declares it by a child that is `Heads` or is named `head`. Where it declares none, the
    same goes for its last child with weights, down to a layer that has weights of its own.
    """
    path = []
    while children := [(n, c) for n, c in network.named_children() if _has_weights(c)]:
        declared = [(n, c) for n, c in children if n == HEAD or isinstance(c, Heads)]
        name, network = (declared or children)[-1]
        path.append(name)
        if declared or _has_weights(network, recurse=False):
            break
    return ".".join(path) or None


def _has_weights(module: nn.Module, recurse: bool = True) -> bool:
    return next(module.parameters(recurse), None) is not None
