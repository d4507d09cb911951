"""Tensors inside lists, tuples and mappings, nested to any depth."""

import copy as shallow
from collections.abc import Callable, Mapping, MutableMapping
from typing import Any

import torch
from torch import Tensor

from sparselight.ops import SparseTensor

__all__ = ["add", "cast", "copy", "fill", "map_leaves", "resize"]


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    """Apply a function to everything in a tree that is not a list, a tuple or a mapping.

    Args:
        function: takes a leaf and returns its replacement.
        tree: nested containers, or a single leaf.

    Returns:
        New containers of the same types. A read-only mapping becomes a `dict`.

    >>> map_leaves(abs, {"a": [-1, (2, -3)]})
    {'a': [1, (2, 3)]}
    """
    if isinstance(tree, Mapping):
        mapped = shallow.copy(tree) if isinstance(tree, MutableMapping) else {}
        mapped.update({key: map_leaves(function, value) for key, value in tree.items()})
        return mapped
    if isinstance(tree, list | tuple):
        items = [map_leaves(function, value) for value in tree]
        return type(tree)(*items) if hasattr(tree, "_fields") else type(tree)(items)
    return function(tree)


def cast(
    tree: Any,
    dtype: torch.dtype | None = None,
    device: torch.device | str | None = None,
    *,
    non_blocking: bool = False,
) -> Any:
    """Move a tree's tensors and modules to a device, and cast the floating-point ones.

    Args:
        tree: nested containers. Dense tensors, sparse tensors and modules are converted, modules in
            place; other leaves stay as they are.
        dtype: the new floating-point type. None keeps each one's own.
        device: the new device. None keeps each one's own.
        non_blocking: do not wait for copies to a CUDA device. Others always block, since their
            results could be read before they have arrived.

    Returns:
        A new tree. An object that was in it several times is still one object.

    >>> cast({"a": [torch.ones(1), torch.ones(1).long()]}, torch.float64)
    {'a': [tensor([1.], dtype=torch.float64), tensor([1])]}
    """
    done: dict[int, Any] = {}
    non_blocking = non_blocking and device is not None and torch.device(device).type == "cuda"

    def convert(leaf: Any) -> Any:
        if not isinstance(leaf, Tensor | SparseTensor | torch.nn.Module):
            return leaf
        if id(leaf) not in done:
            is_integer = isinstance(leaf, Tensor) and not leaf.is_floating_point()
            done[id(leaf)] = leaf.to(
                device=device, dtype=None if is_integer else dtype, non_blocking=non_blocking
            )
        return done[id(leaf)]

    return map_leaves(convert, tree)


def resize(tree: Any, like: Any) -> Any:
    """Give a tree the structure and shapes of another, reusing its tensors where it has them.

    Args:
        tree: the tensors to resize in place, or None. What `like` lacks is left out.
        like: nested containers of dense tensors. Where `tree` has no tensor, a new one is made with
            the dtype and device of that in `like`.

    Returns:
        New dicts and lists, whose tensors hold arbitrary values.

    >>> resized = resize([torch.ones(1)], like=[torch.ones(2), torch.ones(3, 4)])
    >>> [tensor.shape for tensor in resized]
    [torch.Size([2]), torch.Size([3, 4])]
    """
    if isinstance(like, Mapping):
        have = tree if isinstance(tree, Mapping) else {}
        return {key: resize(have.get(key), value) for key, value in like.items()}
    if isinstance(like, list | tuple):
        items = list(tree) if isinstance(tree, list | tuple) else [tree]
        items += [None] * (len(like) - len(items))
        return [resize(own, value) for own, value in zip(items, like, strict=False)]
    shape = _tensor(like).shape
    return tree.resize_(shape) if isinstance(tree, Tensor) else like.new_empty(shape)


def fill(tree: Any, value: float) -> Any:
    """Fill every tensor of a tree in place, and return the tree.

    Args:
        tree: nested containers whose leaves are all dense tensors.
        value: what every element becomes.

    >>> fill({"a": [torch.ones(2)]}, 7)
    {'a': [tensor([7., 7.])]}
    """
    map_leaves(lambda leaf: _tensor(leaf).fill_(value), tree)
    return tree


def add(tree: Any, other: Any, scale: float = 1) -> Any:
    """Compute `tree += scale * other` in place, tensor by tensor, and return `tree`.

    A missing key or a different shape raises `ValueError` before anything is changed.

    Args:
        tree: nested containers of dense tensors. Those that `other` lacks stay as they are.
        other: tensors of the same shapes, under the same keys and indices.
        scale: the factor of `other`.

    >>> add({"a": torch.ones(1), "b": torch.ones(1)}, {"a": torch.ones(1)}, scale=2)
    {'a': tensor([3.]), 'b': tensor([1.])}
    """
    for mine, theirs in _pairs(tree, other):
        mine.add_(theirs, alpha=scale)
    return tree


def copy(tree: Any, into: Any = None) -> Any:
    """Clone a tree's dense tensors, or copy their values into those of another tree.

    Args:
        tree: nested containers. A clone shares the leaves that are not dense tensors; with `into`
            there may be no such leaves.
        into: a tree with a tensor of the same shape for each of `tree`'s. A mismatch raises
            `ValueError` before anything is changed.

    Returns:
        The clone, or `into`.

    >>> copy([torch.ones(2)], into=[torch.zeros(2), torch.zeros(1)])
    [tensor([1., 1.]), tensor([0.])]
    """
    if into is None:
        return map_leaves(lambda leaf: leaf.clone() if isinstance(leaf, Tensor) else leaf, tree)
    for mine, theirs in _pairs(into, tree):
        mine.copy_(theirs)
    return into


def _pairs(tree: Any, other: Any, path: str = "") -> list[tuple[Tensor, Tensor]]:
    """Pair each tensor of `other` with that of `tree` in the same place.

    Returns a list, so that a mismatch raises before the caller has changed any tensor.
    """
    if not isinstance(other, Mapping | list | tuple):
        if _tensor(tree).shape != _tensor(other).shape:
            raise ValueError(
                f"the shapes at {path} differ: {list(tree.shape)} and {list(other.shape)}"
            )
        return [(tree, other)]
    tree = [tree] if isinstance(tree, Tensor) else tree
    mine = tree if isinstance(tree, Mapping) else dict(enumerate(tree))
    theirs = other if isinstance(other, Mapping) else dict(enumerate(other))
    if missing := [key for key in theirs if key not in mine]:
        raise ValueError(f"there is no tensor at {path}[{missing[0]!r}]")
    return [pair for key in theirs for pair in _pairs(mine[key], theirs[key], f"{path}[{key!r}]")]


def _tensor(leaf: Any) -> Tensor:
    if not isinstance(leaf, Tensor):
        raise TypeError(f"expected a tensor, got {type(leaf).__name__}")
    return leaf
