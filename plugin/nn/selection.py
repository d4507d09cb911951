"""Picking sites, and reading features between them."""

from torch import Tensor

from sparselight import ops
from sparselight.ops import SparseTensor
from sparselight.ops.common.geometry import whole_number
from sparselight.ops.core.tensor import unpack
from sparselight.ops.voxels import VoxelSize

from .layer import SparseLayer


class Prune(SparseLayer):
    """Keep the sites at which one channel exceeds a threshold, or those of the call's mask.

    Args:
        threshold: a site stays if its value is above this.
        channel: the index of the channel that is compared.

    Shape:
        Sparse `[N, C]` features to `[M, C]`: the kept sites, in their order, on the same grid.

    >>> import sparselight as sl
    >>> x = sl.SparseTensor.from_dense(torch.tensor([[[1.0, 3.0, 0.0, -2.0]]]))
    >>> sl.nn.Prune(threshold=2.0)(x).coords
    tensor([[0, 1]])
    """

    def __init__(self, threshold: float = 0.0, channel: int = 0) -> None:
        super().__init__()
        self.threshold = threshold
        self.channel = whole_number("channel", channel, least=0)

    def forward(self, x: SparseTensor, keep: Tensor | None = None) -> SparseTensor:
        """Remove sites from a sparse tensor.

        Args:
            x: the input.
            keep: `[N]` booleans, true for the sites that stay. It replaces the threshold.
        """
        features, _, _ = unpack(x)
        if keep is None:
            channel = whole_number("channel", self.channel, 0, features.shape[1] - 1)
            keep = features[:, channel] > self.threshold
        return ops.prune(x, keep)


class Interpolate(SparseLayer):
    """Read features at points, linearly along each axis between the voxels' centres.

    Args:
        voxel_size: a voxel's side in the points' units, or one for each axis, as in `voxelize`.
            After a stride, multiply it by the stride.
        normalize: give the share of inactive neighbours to the active ones, instead of counting
            them as zero.

    Shape:
        Sparse `[N, C]` features and `[P, dim]` points to a dense `[P, C]`.

    >>> import sparselight as sl
    >>> x = sl.SparseTensor.from_dense(torch.tensor([[[2.0, 4.0]]]))
    >>> sl.nn.Interpolate()(x, points=torch.tensor([[0.5], [1.0]])).flatten()
    tensor([2., 3.])
    """

    gives = "vector"

    def __init__(self, voxel_size: VoxelSize = 1.0, normalize: bool = False) -> None:
        super().__init__()
        self.voxel_size = voxel_size
        self.normalize = normalize

    def forward(self, x: SparseTensor, points: Tensor, batch: Tensor | None = None) -> Tensor:
        """Interpolate a sparse tensor's features.

        Args:
            x: the input.
            points: `[P, dim]` positions.
            batch: `[P]` integers, each point's sample. Needed if `x` has more than one.
        """
        return ops.interpolate(x, points, self.voxel_size, batch, normalize=self.normalize)
