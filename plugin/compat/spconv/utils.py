"""Gathering points into voxels, and reading results back at the points."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from sparselight import ops

from ..checks import FailedCheck
from . import tensorview
from .missing import refusing_other_names

__all__ = ["Point2VoxelCPU3d", "PointToVoxel", "gather_features_by_pc_voxel_id"]
__getattr__ = refusing_other_names(__name__, __all__)


class PointToVoxel:
    """List the points of each voxel. Voxels come in the order of their first points.

    Indices have the axes reversed, as z, y, x. So have the attributes `vsize`, `coors_range` and
    `grid_size`.

    Args:
        vsize_xyz: a voxel's size along each axis.
        coors_range_xyz: the grid's low corner, then its high one. Points outside are dropped.
        num_point_features: the width of a point, whose position comes first.
        max_num_voxels: later voxels are dropped.
        max_num_points_per_voxel: later points of a voxel are not listed.
        device: kept for models to read. The results are on the device of the points.

    >>> points = torch.tensor([[1.5, 0.5], [0.5, 0.5], [1.25, 0.5]])
    >>> voxels, indices, counts = PointToVoxel([1, 1], [0, 0, 2, 2], 2, 10, 5)(points)
    >>> indices.tolist(), counts.tolist()
    ([[0, 1], [0, 0]], [2, 1])
    """

    def __init__(
        self,
        vsize_xyz: Sequence[float],
        coors_range_xyz: Sequence[float],
        num_point_features: int,
        max_num_voxels: int,
        max_num_points_per_voxel: int,
        device: torch.device | str = "cpu",
    ) -> None:
        self.ndim = len(vsize_xyz)
        if len(coors_range_xyz) != 2 * self.ndim or min(vsize_xyz) <= 0:
            raise FailedCheck(
                "expected a positive size and two bounds for each axis, got "
                f"vsize_xyz={list(vsize_xyz)} and coors_range_xyz={list(coors_range_xyz)}"
            )
        # spconv keeps these in float32, which decides the voxel of a point near a boundary.
        size = torch.as_tensor(vsize_xyz, dtype=torch.float32).flip(0)
        corners = torch.as_tensor(coors_range_xyz, dtype=torch.float32).view(2, -1).flip(1)
        self.vsize = size.tolist()
        self.coors_range = corners.flatten().tolist()
        self.grid_size = ((corners[1] - corners[0]) / size + 0.5).long().tolist()
        self.num_point_features = num_point_features
        self.max_num_voxels = max_num_voxels
        self.max_num_points_per_voxel = max_num_points_per_voxel
        self.device = torch.device(device)

    def __call__(
        self, pc: Tensor, clear_voxels: bool = True, empty_mean: bool = False
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The first three results of `generate_voxel_with_id`."""
        return self.generate_voxel_with_id(pc, clear_voxels, empty_mean)[:3]

    @torch.no_grad()
    def generate_voxel_with_id(
        self, pc: Tensor, clear_voxels: bool = True, empty_mean: bool = False
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Put points into voxels.

        Args:
            pc: `[P, num_point_features]` floats.
            clear_voxels: accepted. Unused places never hold the points of an earlier call.
            empty_mean: fill a voxel's unused places with the mean of its points, not with zeros.

        Returns:
            The points as `[V, max_num_points_per_voxel, num_point_features]` float32, the voxels'
            `[V, ndim]` indices, their `[V]` numbers of listed points, and the `[P]` voxel of each
            point, which is -1 for one that was dropped.
        """
        if pc.shape[1:] != (self.num_point_features,) or not pc.is_floating_point():
            raise FailedCheck(
                f"expected floats of shape [P, {self.num_point_features}], "
                f"got {pc.dtype} of shape {list(pc.shape)}"
            )
        indices, voxel_of_point = self._find_voxels(pc)
        kept = (voxel_of_point >= 0).nonzero()[:, 0]
        voxel, order = voxel_of_point[kept].sort(stable=True)
        counts = voxel.bincount(minlength=len(indices))
        place = torch.arange(len(voxel), device=pc.device) - (counts.cumsum(0) - counts)[voxel]

        places = self.max_num_points_per_voxel
        fits = place < places
        voxels = pc.new_zeros(len(indices), places, pc.shape[1], dtype=torch.float32)
        voxels[voxel[fits], place[fits]] = pc[kept[order[fits]]].float()
        counts = counts.clamp(max=places)
        if empty_mean:
            is_used = torch.arange(places, device=pc.device) < counts[:, None]
            means = voxels.sum(1) / counts[:, None]
            voxels = voxels.where(is_used[..., None], means[:, None])
        return voxels, indices, counts.int(), voxel_of_point

    def _find_voxels(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """The voxels' indices, and each point's voxel or -1."""
        positions = points[:, : self.ndim].flip(1)
        positions = positions.to(torch.promote_types(points.dtype, torch.float32))
        low = positions.new_tensor(self.coors_range[: self.ndim])
        cells = ((positions - low) / positions.new_tensor(self.vsize)).floor()
        is_inside = ((cells >= 0) & (cells < cells.new_tensor(self.grid_size))).all(1)
        cells = cells[is_inside]
        sites, rows = ops.voxelize(cells, cells, 1, reduce="first", keep_order=True)
        voxel_of_point = rows.new_full((len(points),), -1)
        voxel_of_point[is_inside] = rows.where(rows < self.max_num_voxels, -1)
        return sites.coords[: self.max_num_voxels, 1:].int().contiguous(), voxel_of_point


class Point2VoxelCPU3d(PointToVoxel):
    """The voxel generator of `spconv.utils`, which data loaders call with cumm's arrays."""

    def point_to_voxel(self, points: Any, clear_voxels: bool = True) -> tuple[Tensor, ...]:
        """As a call of `PointToVoxel`. The results are torch's tensors, with `numpy_view()` too.

        Args:
            points: a NumPy array, or anything with a `numpy()` method.
            clear_voxels: as in `generate_voxel_with_id`.
        """
        return self._on_array(points, empty_mean=False)

    def point_to_voxel_empty_mean(
        self, points: Any, clear_voxels: bool = True
    ) -> tuple[Tensor, ...]:
        """As `point_to_voxel`, with the mean of a voxel's points in its unused places.

        Args:
            points, clear_voxels: as in `point_to_voxel`.
        """
        return self._on_array(points, empty_mean=True)

    def _on_array(self, points: Any, empty_mean: bool) -> tuple[Tensor, ...]:
        array = points.numpy() if hasattr(points, "numpy") else points
        results = self(torch.tensor(array), empty_mean=empty_mean)
        return tuple(result.as_subclass(tensorview.Tensor) for result in results)


def gather_features_by_pc_voxel_id(
    seg_res_features: Tensor, pc_voxel_id: Tensor, invalid_value: float = 0
) -> Tensor:
    """Give each point the result of its voxel.

    Args:
        seg_res_features: `[V, ...]` of any type, an entry for each voxel.
        pc_voxel_id: `[P]`, from `PointToVoxel.generate_voxel_with_id`.
        invalid_value: the result for a point that was dropped.
    """
    fallback = seg_res_features.new_full((1, *seg_res_features.shape[1:]), invalid_value)
    # It comes last, where the -1 of a dropped point finds it.
    return torch.cat([seg_res_features, fallback])[pc_voxel_id.to(seg_res_features.device)]
