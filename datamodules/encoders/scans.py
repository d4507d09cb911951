"""An encoder that tells each site where its points lie, and how high they are above the ground."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from sparselight.ops import SparseTensor
from sparselight.ops.common.geometry import whole_number

from ..core.errors import DataError
from ..core.registries import register_encoder
from ..core.samples import Array, Points
from .grid import VoxelEncoder, site_means


@register_encoder("ScanEncoder")
@dataclass(frozen=True)
class ScanEncoder(VoxelEncoder):
    """A `VoxelEncoder` whose sites get more features, all from the geometry. The last axis is up.

    A height is measured from the lowest site nearby, so it means the same at any altitude, and
    in a tile as in the whole scan. It is given as `log(1 + voxels) / 2`.

    Attributes:
        offsets: add the mean place of a site's points within its voxel, from -1 to 1 on each axis.
        heights: add a height for each of these sides, in voxels. The ground is divided into squares
            of that side, and nearby are a site's own square and those that touch it.

    >>> from sparselight.datamodules import Points, Sample
    >>> points = Points.of([Sample(np.array([[0.5, 0.25], [1.5, 6.64]]))])
    >>> ScanEncoder(1.0, heights=[4]).encode(points)[0].features.round(decimals=2)
    tensor([[ 1.0000,  0.0000, -0.5000,  0.0000],
            [ 1.0000,  0.0000,  0.2800,  1.0000]])
    """

    offsets: bool = True
    heights: Sequence[int] = (2, 8)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.heights, Sequence):
            raise DataError(f"heights must be a list such as [2, 8], got {self.heights!r}")
        for side in self.heights:
            whole_number("heights", side)

    def encode(self, points: Points) -> tuple[SparseTensor, Tensor]:
        if points.dim < 2 and self.heights:
            raise DataError("heights need points with at least two axes")
        fractions = [(axis - np.floor(axis)).astype(np.float32) for axis in points.positions.T]
        x, inverse = site_means(points, *fractions)
        features, within = x.features[:, : -points.dim], x.features[:, -points.dim :]
        columns = [features, 2 * within - 1] if self.offsets else [features]
        coords = x.coords.numpy()
        for height in _heights(
            coords, coords[:, -1] + within[:, -1].double().numpy(), self.heights
        ):
            columns.append(torch.from_numpy(np.log1p(height.astype(np.float32))[:, None] / 2))
        return x.with_features(torch.cat(columns, dim=1)), inverse


def _heights(coords: Array, elevation: Array, sides: Sequence[int]) -> list[Array]:
    """For each side, each site's height over the lowest in its square and those around it."""
    if len(coords) == 0 or not sides:
        return [elevation] * len(sides)
    # Sites are in the order of their coordinates, so each stack of them starts with its lowest.
    is_lowest = np.append(True, np.any([np.diff(axis) for axis in coords.T[:-1]], axis=0))
    stacks, floors = coords[is_lowest, :-1].astype(np.int64), elevation[is_lowest]
    stack_of = is_lowest.cumsum() - 1
    return [elevation - _lowest_nearby(stacks, floors, side)[stack_of] for side in sides]


def _lowest_nearby(stacks: Array, floors: Array, side: int) -> Array:
    # With a spare square on each side, a step along an axis is a constant step in the key.
    squares = [stacks[:, 0], *(axis // side - axis.min() // side + 1 for axis in stacks.T[1:])]
    sizes = [int(axis.max()) + 2 for axis in squares]
    keys, square_of = np.unique(np.ravel_multi_index(squares, sizes), return_inverse=True)
    lowest = np.full(len(keys), np.inf)
    np.minimum.at(lowest, square_of, floors)
    centre, nearby = np.ravel_multi_index([0] + [1] * (len(sizes) - 1), sizes), lowest
    for step in np.ndindex((3,) * (len(sizes) - 1)):
        wanted = keys + (np.ravel_multi_index([0, *step], sizes) - centre)
        found = np.searchsorted(keys, wanted).clip(max=len(keys) - 1)
        nearby = np.where(keys[found] == wanted, np.minimum(nearby, lowest[found]), nearby)
    return nearby[square_of]
