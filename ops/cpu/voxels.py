import torch
from torch import Tensor

from .library import call_for_result


def voxel_means(
    points: Tensor, sizes: Tensor, batch: Tensor | None, features: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """The cells in the order of their first points, their mean features, and each point's cell."""
    (rows, dim), channels = points.shape, features.shape[1]
    inverse = torch.empty(rows, dtype=torch.int64, device="cpu")
    result = call_for_result(
        "voxel_means",
        torch.uint8,
        *(features.itemsize, *_in_one_piece(points), rows, dim, sizes, batch),
        *(*_in_one_piece(features), channels, inverse),
    )
    cell_bytes = (1 + dim) * inverse.itemsize
    count = len(result) // (cell_bytes + channels * features.itemsize)
    cells, means = result.tensor_split([count * cell_bytes])
    return (
        cells.view(torch.int64).view(count, 1 + dim),
        means.view(features.dtype).view(count, channels),
        inverse,
    )


def _in_one_piece(matrix: Tensor) -> tuple[Tensor, bool]:
    """The matrix in contiguous memory, and whether it lies there column by column."""
    return (matrix.T, True) if matrix.T.is_contiguous() else (matrix.contiguous(), False)
