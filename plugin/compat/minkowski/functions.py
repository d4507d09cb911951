"""Operations on bare features, which MinkowskiEngine has as autograd functions with an `apply`."""

from collections.abc import Sequence

from torch import Tensor

from sparselight import ops

from .keys import CoordinateMapKey
from .manager import CoordinateManager
from .sites import active_corners, blend_corners, merge_rows


def spmm(
    rows: Tensor,
    cols: Tensor,
    vals: Tensor,
    size: Sequence[int],
    mat: Tensor,
    is_sorted: bool = False,
    cuda_spmm_alg: int = 1,
) -> Tensor:
    """A sparse matrix times a dense one.

    Args:
        rows, cols, vals: the sparse matrix's entries. The values get no gradient.
        size: its height and width.
        mat: `[size[1], C]`.
        is_sorted, cuda_spmm_alg: change no result, and have no effect here.
    """
    products = ops.take_rows(mat, cols.long()) * vals.detach().reshape(-1, 1)
    return merge_rows(products, rows, int(size[0]), "sum")


class MinkowskiSPMMFunction:
    """`spmm` under the name that models call."""

    @staticmethod
    def apply(
        rows: Tensor,
        cols: Tensor,
        vals: Tensor,
        size: Sequence[int],
        mat: Tensor,
        cuda_spmm_alg: int = 1,
    ) -> Tensor:
        """The product.

        Args:
            rows, cols, vals, size, mat, cuda_spmm_alg: as in `spmm`.
        """
        return spmm(rows, cols, vals, size, mat)


class MinkowskiSPMMAverageFunction:
    """Means of rows."""

    @staticmethod
    def apply(
        rows: Tensor, cols: Tensor, size: Sequence[int], mat: Tensor, cuda_spmm_alg: int = 1
    ) -> Tensor:
        """For each of `size[0]` rows, the mean of the rows of `mat` that it has an entry for.

        Args:
            rows, cols, size, mat, cuda_spmm_alg: as in `spmm`.
        """
        return merge_rows(ops.take_rows(mat, cols.long()), rows, int(size[0]), "mean")


class MinkowskiDirectMaxPoolingFunction:
    """Maxima of rows."""

    @staticmethod
    def apply(
        in_map: Tensor, out_map: Tensor, in_feat: Tensor, out_nrows: int, is_sorted: bool = False
    ) -> Tensor:
        """For each output row, the maximum of the input rows that are paired with it.

        Args:
            in_map, out_map: the pairs of an input row and an output row.
            in_feat: `[N, C]`.
            out_nrows: the number of output rows.
            is_sorted: changes no result, and has no effect here.
        """
        return merge_rows(ops.take_rows(in_feat, in_map.long()), out_map, int(out_nrows), "max")


class MinkowskiInterpolationFunction:
    """`SparseTensor.features_at_coordinates` on a tensor's parts."""

    @staticmethod
    def apply(
        input_features: Tensor,
        tfield: Tensor,
        in_coordinate_map_key: CoordinateMapKey,
        coordinate_manager: CoordinateManager,
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The features at the points, and the three results of `interpolation_map_weight`.

        Args:
            input_features, in_coordinate_map_key, coordinate_manager: the tensor.
            tfield: `[P, 1 + D]` real points, the sample first.
        """
        corners = coordinate_manager.sets.corner_rows(in_coordinate_map_key, tfield)
        return blend_corners(input_features, *corners), *active_corners(*corners)
