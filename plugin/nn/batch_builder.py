"""Building a batch a few sites at a time."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from sparselight.ops import SparseTensor
from sparselight.ops.common.geometry import MAX_DIM, PerAxis, format_size, per_axis, whole_number
from sparselight.ops.core.coordinates import as_coords, first_row, group, measure


class BatchBuilder:
    """Collect samples and their sites, a few at a time, into a `SparseTensor`.

    Rows come in the order in which sites were first set.

    Args:
        dim: the number of spatial axes, 1 to 10.
        spatial_size: the grid's side, or one for each axis. Without it the grid is unbounded.

    >>> import sparselight as sl
    >>> builder = sl.nn.BatchBuilder(dim=1, spatial_size=3)
    >>> builder.add_sample()
    >>> builder.set_sites([[2], [2]], [[5.0], [6.0]])
    >>> builder.build().to_dense()
    tensor([[[0., 0., 5.]]])
    """

    def __init__(self, dim: int, spatial_size: PerAxis | None = None) -> None:
        self.dim = whole_number("dim", dim, 1, MAX_DIM)
        self.spatial_size = (
            None if spatial_size is None else per_axis("spatial_size", spatial_size, dim)
        )
        self.batch_size = 0
        # The coords, features and overwrite flags of each call to `set_sites`.
        self._parts: list[tuple[Tensor, Tensor, Tensor]] = []

    def add_sample(self) -> None:
        """Start an empty sample, which the next sites join."""
        self.batch_size += 1

    def set_sites(self, coords: Any, features: Any, overwrite: bool = False) -> None:
        """Set the features of some sites. A site outside the grid is an error.

        Args:
            coords: `[n, dim]` integers in the last sample, or `[n, 1 + dim]` with the sample index
                first; the batch grows to hold that sample. A tensor, an array or nested lists.
            features: `[n, channels]`, of the same width in every call. Integers become float32.
            overwrite: whether a site that is set already takes the new value, or keeps its own.
        """
        coords, features = torch.as_tensor(coords), torch.as_tensor(features)
        if coords.dim() != 2 or coords.shape[1] not in (self.dim, 1 + self.dim):
            raise ValueError(
                f"expected coords of shape [n, {self.dim}] or [n, {1 + self.dim}], "
                f"got {list(coords.shape)}"
            )
        width = self._parts[0][1].shape[1:] if self._parts else features.shape[1:2]
        if features.dim() != 2 or features.shape != (len(coords), *width):
            raise ValueError(
                f"expected features of shape [{len(coords)}, {width[0] if width else 'C'}], "
                f"got {list(features.shape)}"
            )
        if coords.shape[1] == self.dim:
            if self.batch_size == 0:
                raise ValueError("there is no open sample; call add_sample first")
            samples = torch.full((len(coords), 1), self.batch_size - 1, device=coords.device)
            coords = torch.cat([samples, coords], dim=1)
        coords = as_coords(coords).to(features.device)
        outside = coords[:, :1] < 0
        if self.spatial_size is not None:
            outside = outside | ~self._inside(coords[:, 1:])
        if outside.any():
            raise ValueError(
                f"a site lies outside the grid of size {format_size(self.spatial_size or ())}: "
                f"{first_row(outside, coords)}, with the sample index first"
            )
        if len(coords):
            self.batch_size = max(self.batch_size, int(coords[:, 0].max()) + 1)
        features = features.clone() if features.is_floating_point() else features.float()
        self._parts.append((coords, features, torch.full_like(coords[:, 0], overwrite)))

    def add_dense_sample(
        self, dense: Tensor, offset: int | Sequence[int] = 0, threshold: float = 0.0
    ) -> None:
        """Add a sample from a dense tensor. Sites that fall outside the grid are left out.

        Args:
            dense: `[channels, *size]`.
            offset: added to the coordinates; one number, or one for each axis.
            threshold: a cell becomes a site if the magnitude of any of its channels exceeds this.
        """
        if dense.dim() != 1 + self.dim:
            raise ValueError(
                f"expected channels and {self.dim} axes, got shape {list(dense.shape)}"
            )
        cells = (dense.abs() > threshold).any(0).nonzero()
        coords = cells + cells.new_tensor(per_axis("offset", offset, self.dim, least=-(2**44)))
        if self.spatial_size is not None:
            inside = self._inside(coords).all(1)
            cells, coords = cells[inside], coords[inside]
        self.add_sample()
        self.set_sites(coords, dense.movedim(0, -1)[cells.unbind(1)])

    def build(self, channels: int = 1) -> SparseTensor:
        """Return the batch so far. More can be added afterwards.

        Args:
            channels: the batch's width if neither `set_sites` nor `add_dense_sample` was called.
        """
        if not self._parts:
            no_sites = torch.zeros(0, 1 + self.dim, dtype=torch.int64)
            return SparseTensor(
                torch.zeros(0, channels), no_sites, self.spatial_size, self.batch_size
            )
        coords, features, overwrites = (torch.cat(part) for part in zip(*self._parts, strict=True))
        first_rows, site_of_row = group(coords, measure(coords, None, None)[0])
        # A site's value is that of its last overwriting row, or else that of its first row.
        overwriting_rows = torch.arange(len(coords), device=coords.device) * overwrites
        winners = first_rows.scatter_reduce(0, site_of_row, overwriting_rows, "amax")
        winners = winners[first_rows.argsort()]
        return SparseTensor(features[winners], coords[winners], self.spatial_size, self.batch_size)

    def _inside(self, positions: Tensor) -> Tensor:
        return (positions >= 0) & (positions < positions.new_tensor(self.spatial_size))
