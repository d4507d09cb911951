"""Adding tensors that have different indices."""

import torch

from sparselight import ops

from ..checks import FailedCheck
from .core import SparseConvTensor, check_same_grid, layer_output, new_side
from .missing import refusing_other_names

__all__ = ["sparse_add", "sparse_add_hash_based"]
__getattr__ = refusing_other_names(__name__, __all__)


def sparse_add(*tens: SparseConvTensor) -> SparseConvTensor:
    """Add tensors by coordinate. A tensor counts as zero where it has no site.

    Args:
        *tens: tensors of one width, `spatial_shape` and `batch_size`.

    Returns:
        The sum on sorted sites, with an empty `indice_dict`. If one of the tensors has all the
        sites, the sum has that tensor's rows and keys instead.
    """
    check_same_grid(tens)
    widths = [x.features.shape[1] for x in tens]
    if len(set(widths)) > 1:
        raise FailedCheck(f"tensors to add must have equally many channels, got {widths}")
    largest = max(tens, key=lambda x: len(x.features))
    indices = torch.cat([x.indices for x in tens])
    total, _ = ops.voxelize(
        indices[:, 1:],
        torch.cat([x.features for x in tens]),
        voxel_size=1,
        batch=indices[:, 0],
        reduce="sum",
        spatial_size=[int(size) for size in largest.spatial_shape],
        batch_size=int(largest.batch_size),
    )
    if len(total.features) == len(largest.features):
        rows = ops.find_rows(total, largest.indices)
        if len(rows.unique()) == len(rows):
            return largest.replace_feature(ops.take_rows(total.features, rows))
    output = layer_output(largest, total.features, new_side(total))
    output.indice_dict = {}
    return output


sparse_add_hash_based = sparse_add
