"""Adding and joining tensors by coordinate, whatever their row order."""

from collections.abc import Sequence

import torch

from .core.alignment import Parts, add_by_coordinate, align
from .core.tensor import SparseTensor, on_sites, unpack
from .runtime.dispatch import eager_unless_planned


@eager_unless_planned
def add(tensors: Sequence[SparseTensor]) -> SparseTensor:
    """Add tensors by coordinate, as `x + y` does. A tensor counts as zero where it has no site.

    Args:
        tensors: one or more, with `[N_i, C]` features, on grids that match as `union` requires.

    Returns:
        `[M, C]` features on the union of the sites. The rows are the first tensor's if the others
        add no site, and are sorted otherwise.

    >>> x = SparseTensor.from_dense(torch.tensor([[[1.0, 2.0, 0.0]]]))
    >>> y = SparseTensor.from_dense(torch.tensor([[[0.0, 10.0, 20.0]]]))
    >>> add([x, y]).features.flatten()
    tensor([ 1., 12., 20.])
    """
    return on_sites(*add_by_coordinate(_unpack_all(tensors)))


@eager_unless_planned
def concat(tensors: Sequence[SparseTensor]) -> SparseTensor:
    """Put tensors' channels side by side, by coordinate, with zeros where one has no site.

    Args:
        tensors: one or more, with `[N_i, C_i]` features, on grids that match as `union` requires.

    Returns:
        `[M, sum of the C_i]` features on the sites that `union` gives.

    >>> x = SparseTensor.from_dense(torch.tensor([[[1.0, 2.0, 0.0]]]))
    >>> y = SparseTensor.from_dense(torch.tensor([[[0.0, 10.0, 20.0]]]))
    >>> concat([x, y]).features.tolist()
    [[1.0, 0.0], [2.0, 10.0], [0.0, 20.0]]
    """
    aligned = union(tensors)
    return aligned[0].with_features(torch.cat([x.features for x in aligned], dim=1))


@eager_unless_planned
def union(tensors: Sequence[SparseTensor]) -> list[SparseTensor]:
    """Put each tensor on the union of all their sites, with zeros where it had none.

    Args:
        tensors: one or more, with `[N_i, C_i]` features and the same number of axes, spatial size,
            batch size and device. Those downsampled from the same sites need the same stride.

    Returns:
        For each tensor, `[M, C_i]` features on one shared set of sites. The rows are the first
        tensor's if the others add no site, and are sorted otherwise.

    >>> x = SparseTensor.from_dense(torch.tensor([[[1.0, 2.0, 0.0]]]))
    >>> y = SparseTensor.from_dense(torch.tensor([[[0.0, 10.0, 20.0]]]))
    >>> [z.features.flatten().tolist() for z in union([x, y])]
    [[1.0, 2.0, 0.0], [0.0, 10.0, 20.0]]
    """
    operands = _unpack_all(tensors)
    aligned = align(operands)
    if aligned is operands:  # they share their sites already
        return list(tensors)
    return [on_sites(*parts) for parts in aligned]


def _unpack_all(tensors: Sequence[SparseTensor]) -> list[Parts]:
    if isinstance(tensors, SparseTensor) or len(tensors) == 0:
        raise ValueError("expected a list of at least one SparseTensor")
    return [unpack(x) for x in tensors]
