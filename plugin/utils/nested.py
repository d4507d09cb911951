"""Tensors inside lists, tuples and mappings, nested to any depth."""

import copy as shallow
from collections.abc import Callable, Mapping, MutableMapping
from typing import Any

import torch
from torch import Tensor

from sparselight.ops import SparseTensor

__all__ = ["add", "cast", "copy", "fill", "map_leaves", "resize"]


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    """New containers of the same types, with `function` applied to whatever is not one."""
    if isinstance(tree, Mapping):
        mapped = shallow.copy(tree) if isinstance(tree, MutableMapping) else {}
        mapped.update({key: map_leaves(function, value) for key, value in tree.items()})
        return mapped
    if isinstance(tree, list | tuple):
        items = [map_leaves(function, value) for value in tree]
        return type(tree)(*items) if hasattr(tree, "_fields") else type(tree)(items)
    return function(tree)


def cast(
    tree: Any, dtype: torch.dtype | None = None, device: torch.device | str | None = None
) -> Any:
    """Move tensors and modules, and cast the floating-point ones. What was shared stays shared.

    >>> cast({"a": [torch.ones(1), torch.ones(1).long()]}, torch.float64)
    {'a': [tensor([1.], dtype=torch.float64), tensor([1])]}
    """
    done: dict[int, Any] = {}

    def convert(leaf: Any) -> Any:
        if not isinstance(leaf, Tensor | SparseTensor | torch.nn.Module):
            return leaf
        if id(leaf) not in done:
            is_integer = isinstance(leaf, Tensor) and not leaf.is_floating_point()
            done[id(leaf)] = leaf.to(device=device, dtype=None if is_integer else dtype)
        return done[id(leaf)]

    return map_leaves(convert, tree)


def resize(tree: Any, like: Any) -> Any:
    """`like`'s structure and shapes, in `tree`'s tensors where it has them, with any values."""
    if isinstance(like, Mapping):
        have = tree if isinstance(tree, Mapping) else {}
        return {key: resize(have.get(key), value) for key, value in like.items()}
    if isinstance(like, list | tuple):
        items = list(tree) if isinstance(tree, list | tuple) else [tree]
        return [
            resize(own, value) for own, value in zip(items + [None] * len(like), like, strict=False)
        ]
    shape = _tensor(like).shape
    return tree.resize_(shape) if isinstance(tree, Tensor) else like.new_empty(shape)


def fill(tree: Any, value: float) -> Any:
    """Fill every tensor in place, and return `tree`."""
    map_leaves(lambda leaf: _tensor(leaf).fill_(value), tree)
    return tree


def add(tree: Any, other: Any, scale: float = 1) -> Any:
    """`tree += scale * other` in place, over `other`'s keys. Returns `tree`."""
    for mine, theirs in _pairs(tree, other):
        mine.add_(theirs, alpha=scale)
    return tree


def copy(tree: Any, into: Any = None) -> Any:
    """Clone every tensor, or copy their values into the tensors of `into`."""
    if into is None:
        return map_leaves(lambda leaf: leaf.clone() if isinstance(leaf, Tensor) else leaf, tree)
    for mine, theirs in _pairs(into, tree):
        mine.copy_(theirs)
    return into


def _pairs(tree: Any, other: Any, path: str = "") -> list[tuple[Tensor, Tensor]]:
    """All of them before any is changed, so that a mismatch changes nothing."""
    if not isinstance(other, Mapping | list | tuple):
        if _tensor(tree).shape != _tensor(other).shape:
            raise ValueError(
                f"the shapes at {path} differ: {list(tree.shape)} and {list(other.shape)}"
            )
        return [(tree, other)]
    tree = [tree] if isinstance(tree, Tensor) else tree
    mine, theirs = (t if isinstance(t, Mapping) else dict(enumerate(t)) for t in (tree, other))
    if missing := [key for key in theirs if key not in mine]:
        raise ValueError(f"there is no tensor at {path}[{missing[0]!r}]")
    return [pair for key in theirs for pair in _pairs(mine[key], theirs[key], f"{path}[{key!r}]")]


def _tensor(leaf: Any) -> Tensor:
    if not isinstance(leaf, Tensor):
        raise TypeError(f"expected a tensor, got {type(leaf).__name__}")
    return leaf
