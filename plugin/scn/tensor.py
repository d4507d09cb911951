"""SparseConvNet's tensor, whose three parts a script may assign one by one."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from sparselight.ops import SparseTensor
from sparselight.ops.geometry import Size, format_size, per_axis
from sparselight.ops.sites import Sites
from sparselight.ops.tensor import on_sites, unpack

from ..nn.layer import Layer


class PointMap(NamedTuple):
    sites: Sites
    rows: Tensor  # each input point's site; -1 for a duplicate that was not kept


@dataclass(frozen=True, eq=False)
class Metadata:
    """A tensor's sites, and the batch's other scales by size.

    Two site sets may have one size, so a tensor's own ancestors come before the rest of the batch.
    """

    ancestors: tuple[Sites, ...]  # ending with the tensor's own
    points: PointMap | None = None
    scales: dict[Size | None, Sites] = field(default_factory=dict)

    def at(self, size: Size | None, device: torch.device) -> "Metadata":
        """The metadata of the latest sites of this size."""
        ancestors = self.ancestors
        while ancestors and ancestors[-1].grid.spatial_size != size:
            ancestors = ancestors[:-1]
        if not ancestors and size not in self.scales:
            raise ValueError(
                f"the batch never had the spatial size {format_size(size or ())}, so there are no "
                "sites to return to; FullConvolution makes new ones"
            )
        *earlier, sites = ancestors or (self.scales[size],)
        return replace(self, ancestors=(*earlier, sites.to(device)))

    def then(self, sites: Sites) -> "Metadata":
        self.scales[sites.grid.spatial_size] = sites
        return (
            self
            if sites is self.ancestors[-1]
            else replace(self, ancestors=(*self.ancestors, sites))
        )


class SparseConvNetTensor:
    def __init__(
        self, features: Any = None, metadata: Any = None, spatial_size: Any = None
    ) -> None:
        self.features = features
        self.metadata = metadata
        self.spatial_size = spatial_size

    def get_spatial_locations(self, spatial_size: Any = None) -> Tensor:
        """`[N, dimension + 1]` on the CPU, with the sample index last."""
        return self._sites(spatial_size).coords.roll(-1, 1).cpu()

    def batch_size(self) -> int:
        return self._sites().grid.batch_size

    def to(self, *args: Any, **kwargs: Any) -> "SparseConvNetTensor":
        self.features = self.features.to(*args, **kwargs)
        return self

    def cuda(self) -> "SparseConvNetTensor":
        return self.to("cuda")

    def cpu(self) -> "SparseConvNetTensor":
        return self.to("cpu")

    def detach(self) -> "SparseConvNetTensor":
        return SparseConvNetTensor(self.features.detach(), self.metadata, self.spatial_size)

    @property
    def requires_grad(self) -> bool:
        return bool(self.features.requires_grad)

    def __repr__(self) -> str:
        shape = None if self.features is None else list(self.features.shape)
        return f"SparseConvNetTensor(features={shape}, spatial_size={self.spatial_size})"

    def _sites(self, spatial_size: Any = None) -> Sites:
        if not isinstance(self.metadata, Metadata):
            raise ValueError("the tensor has no metadata; make it with InputLayer or InputBatch")
        sites = self.metadata.ancestors[-1]
        size = self.spatial_size if spatial_size is None else spatial_size
        size = (
            sites.grid.spatial_size if size is None else per_axis("spatial_size", size, sites.dim)
        )
        return self.metadata.at(size, sites.coords.device).ancestors[-1]


def unwrap(x: SparseConvNetTensor) -> tuple[SparseTensor, Metadata]:
    if not isinstance(x, SparseConvNetTensor):
        raise TypeError(f"expected a SparseConvNetTensor, got {type(x).__name__}")
    size = x._sites().grid.spatial_size
    metadata = x.metadata.at(size, x.features.device)
    sparse = on_sites(x.features, metadata.ancestors[-1], None)
    unpack(sparse)
    return sparse, metadata


def wrap(y: SparseTensor, metadata: Metadata | None = None) -> SparseConvNetTensor:
    sites = unpack(y)[1]
    metadata = (metadata or Metadata((sites,))).then(sites)
    return SparseConvNetTensor(y.features, metadata, torch.tensor(y.spatial_size))


class Module(Layer):
    def input_spatial_size(self, out_size: Any) -> Any:
        return out_size
