"""Functions of several tensors. Unlike SparseConvNet's, all match their rows by coordinate."""

from collections.abc import Sequence

import torch
from torch import Tensor

from sparselight import ops
from sparselight.ops.runtime.dispatch import eager

from .tensor import SparseConvNetTensor, unwrap, wrap

__all__ = ["add_feature_planes", "append_tensors", "compare_sparse", "concatenate_feature_planes"]


@eager
def concatenate_feature_planes(input: Sequence[SparseConvNetTensor]) -> SparseConvNetTensor:
    """Put the channels of tensors side by side, as `JoinTable` does.

    Args:
        input: tensors with `[N_i, C_i]` features, and one spatial size and batch size.

    Returns:
        `[M, sum of the C_i]` features on the union of the sites; zeros where a tensor has none.
    """
    tensors, metadata = zip(*map(unwrap, input), strict=True)
    return wrap(ops.concat(tensors), metadata[0])


@eager
def add_feature_planes(input: Sequence[SparseConvNetTensor]) -> SparseConvNetTensor:
    """Add tensors, as `AddTable` does.

    Args:
        input: tensors with `[N_i, C]` features, and one spatial size and batch size.

    Returns:
        `[M, C]` features on the union of the sites.
    """
    tensors, metadata = zip(*map(unwrap, input), strict=True)
    return wrap(ops.add(tensors), metadata[0])


@eager
def append_tensors(tensors: Sequence[SparseConvNetTensor]) -> SparseConvNetTensor:
    """Make one batch of the samples of several, in order. It has none of their other scales.

    Args:
        tensors: batches with `[N_i, C]` features and one spatial size.

    >>> from sparselight import scn
    >>> x = scn.DenseToSparse(1)(torch.tensor([[[0.0, 5.0]]]))
    >>> scn.append_tensors([x, x]).get_spatial_locations().tolist()
    [[1, 0], [1, 1]]
    """
    batches = [unwrap(x)[0] for x in tensors]
    sizes = [batch.spatial_size for batch in batches]
    if len(set(sizes)) != 1:
        raise ValueError(f"expected one or more tensors of one spatial size, got the sizes {sizes}")
    coords, samples = [], 0
    for batch in batches:
        coords.append(torch.cat([batch.coords[:, :1] + samples, batch.coords[:, 1:]], 1))
        samples += batch.batch_size
    features = torch.cat([batch.features for batch in batches])
    return wrap(ops.SparseTensor(features, torch.cat(coords), sizes[0], samples))


@eager
def compare_sparse(x: SparseConvNetTensor, y: SparseConvNetTensor) -> Tensor:
    """The squared distance between two tensors' features, averaged over the sites of either.

    A tensor counts as zero where it has no site. With no site at all, the result is 0.

    Args:
        x, y: `[N_i, C]` features, with one spatial size and batch size.

    >>> from sparselight import scn
    >>> x, y = (scn.DenseToSparse(1)(torch.tensor([[row]])) for row in ([1.0, 2.0], [0.0, 5.0]))
    >>> scn.compare_sparse(x, y)
    tensor(5.)
    """
    first, second = unwrap(x)[0], unwrap(y)[0]
    difference = ops.add([first, second.with_features(-second.features)]).features
    return difference.square().sum() / max(len(difference), 1)
