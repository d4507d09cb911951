"""Picking sites, and reading features between them."""

from torch import Tensor

from sparselight import ops
from sparselight.ops import SparseTensor
from sparselight.ops.geometry import whole_number
from sparselight.ops.tensor import unpack
from sparselight.ops.voxels import VoxelSize

from .layer import SparseLayer


class Prune(SparseLayer):
    """Keep the sites of the call's mask `keep`, or else where `channel` exceeds `threshold`."""

    def __init__(self, threshold: float = 0.0, channel: int = 0) -> None:
        super().__init__()
        self.threshold = threshold
        self.channel = whole_number("channel", channel, least=0)

    def forward(self, x: SparseTensor, keep: Tensor | None = None) -> SparseTensor:
        features, _, _ = unpack(x)
        if keep is None:
            channel = whole_number("channel", self.channel, 0, features.shape[1] - 1)
            keep = features[:, channel] > self.threshold
        return ops.prune(x, keep)


class Interpolate(SparseLayer):
    """The features at the call's `points`, trilinear between the voxels' centres."""

    gives = "vector"

    def __init__(self, voxel_size: VoxelSize = 1.0, normalize: bool = False) -> None:
        super().__init__()
        self.voxel_size = voxel_size
        self.normalize = normalize

    def forward(self, x: SparseTensor, points: Tensor, batch: Tensor | None = None) -> Tensor:
        return ops.interpolate(x, points, self.voxel_size, batch, normalize=self.normalize)
