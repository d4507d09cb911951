"""SparseConvNet's tensor, whose three parts a script may assign one by one."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from sparselight.ops import SparseTensor
from sparselight.ops.common.geometry import Size, format_size, per_axis
from sparselight.ops.core.sites import Sites
from sparselight.ops.core.tensor import on_sites, unpack

from ..nn.layer import Layer


class PointMap(NamedTuple):
    """Where `InputLayer` put each point, so that `OutputLayer` can read the points back."""

    sites: Sites
    rows: Tensor  # each input point's site; -1 for padding, or a duplicate that was not kept
    padded_shape: tuple[int, int] | None = None  # samples and length, after `BLInputLayer`


@dataclass(frozen=True, eq=False)
class Metadata:
    """A tensor's sites, and the batch's other scales by size.

    Two site sets may have one size, so a tensor's own ancestors come before the rest of the batch.
    """

    ancestors: tuple[Sites, ...]  # ending with the tensor's own
    points: PointMap | None = None
    scales: dict[Size | None, Sites] = field(default_factory=dict)

    def at_size(self, size: Size | None, device: torch.device) -> "Metadata":
        """The metadata of the latest sites of this size."""
        ancestors = self.ancestors
        if ancestors[-1].grid.spatial_size == size and ancestors[-1].coords.device == device:
            return self
        while ancestors and ancestors[-1].grid.spatial_size != size:
            ancestors = ancestors[:-1]
        if not ancestors and size not in self.scales:
            raise ValueError(
                f"the batch never had the spatial size {format_size(size or ())}, so there are no "
                "sites to return to; FullConvolution makes new ones"
            )
        *earlier, sites = ancestors or (self.scales[size],)
        return replace(self, ancestors=(*earlier, sites.to(device)))

    def followed_by(self, sites: Sites) -> "Metadata":
        """The metadata of a layer's output on `sites`, which become the latest of their size."""
        self.scales[sites.grid.spatial_size] = sites
        if sites is self.ancestors[-1]:
            return self
        return replace(self, ancestors=(*self.ancestors, sites))

    def getSpatialLocations(self, spatial_size: Any) -> Tensor:
        """`get_spatial_locations` of the tensor of this size. Models call it on the metadata."""
        return SparseConvNetTensor(None, self, spatial_size).get_spatial_locations()

    def getBatchSize(self, spatial_size: Any) -> int:
        """`batch_size` of the tensor of this size."""
        return SparseConvNetTensor(None, self, spatial_size).batch_size()


class SparseConvNetTensor:
    """Features on the active sites of a batch of grids: what the layers of `scn` pass on.

    `InputLayer`, `InputBatch` and `DenseToSparse` make one. Each argument becomes an attribute
    that a script may assign; a layer checks that they fit each other when it looks up the sites.

    Args:
        features: `[N, C]`, one row for each active site.
        metadata: the sites and kernel maps of the batch. Take it from another tensor.
        spatial_size: `[dimension]`, the grid's size. It selects the sites among those that the
            batch has had.

    >>> from sparselight import scn
    >>> x = scn.DenseToSparse(1)(torch.tensor([[[0.0, 3.0]]]))
    >>> y = scn.SparseConvNetTensor(2 * x.features, x.metadata, x.spatial_size)
    >>> y.get_spatial_locations(), y.features
    (tensor([[1, 0]]), tensor([[6.]]))
    """

    def __init__(
        self, features: Any = None, metadata: Any = None, spatial_size: Any = None
    ) -> None:
        self.features = features
        self.metadata = metadata
        self.spatial_size = spatial_size

    def get_spatial_locations(self, spatial_size: Any = None) -> Tensor:
        """The coordinates of the active sites.

        Args:
            spatial_size: the size of another scale that the batch has had, to get its sites.

        Returns:
            `[N, dimension + 1]` int64 on the CPU, with the sample index last.
        """
        return self._sites(spatial_size).coords.roll(-1, 1).cpu()

    def batch_size(self) -> int:
        """The number of samples, including those without a site."""
        return self._sites().grid.batch_size

    def to(self, *args: Any, **kwargs: Any) -> "SparseConvNetTensor":
        """Convert this tensor's features, and return it. The sites follow when a layer needs them.

        Args:
            *args, **kwargs: those of `Tensor.to`, such as a device or a dtype.
        """
        self.features = self.features.to(*args, **kwargs)
        return self

    def type(self, t: Any = None) -> Any:
        """Convert this tensor's features and return it; or without `t`, name their type.

        Args:
            t: what `Tensor.type` takes, such as `"torch.DoubleTensor"` or a dtype.
        """
        if t is None:
            return self.features.type()
        self.features = self.features.type(t)
        return self

    def cuda(self) -> "SparseConvNetTensor":
        """Move this tensor's features to the current GPU, and return it."""
        return self.to("cuda")

    def cpu(self) -> "SparseConvNetTensor":
        """Move this tensor's features to the CPU, and return it."""
        return self.to("cpu")

    def detach(self) -> "SparseConvNetTensor":
        """A new tensor on the same sites, with the features detached from autograd's graph."""
        return SparseConvNetTensor(self.features.detach(), self.metadata, self.spatial_size)

    @property
    def requires_grad(self) -> bool:
        """Whether the features require a gradient."""
        return bool(self.features.requires_grad)

    def __repr__(self) -> str:
        shape = None if self.features is None else list(self.features.shape)
        return f"SparseConvNetTensor(features={shape}, spatial_size={self.spatial_size})"

    def _sites(self, spatial_size: Any = None) -> Sites:
        if not isinstance(self.metadata, Metadata):
            raise ValueError("the tensor has no metadata; make it with InputLayer or InputBatch")
        sites = self.metadata.ancestors[-1]
        if spatial_size is None:
            spatial_size = self.spatial_size
        size = sites.grid.spatial_size
        if spatial_size is not None:
            size = per_axis("spatial_size", spatial_size, sites.dim)
        return self.metadata.at_size(size, sites.coords.device).ancestors[-1]


def unwrap(x: SparseConvNetTensor) -> tuple[SparseTensor, Metadata]:
    """`x` as a checked SparseTensor, with its metadata at its size and on its features' device."""
    if not isinstance(x, SparseConvNetTensor):
        raise TypeError(f"expected a SparseConvNetTensor, got {type(x).__name__}")
    size = x._sites().grid.spatial_size
    metadata = x.metadata.at_size(size, x.features.device)
    sparse = on_sites(x.features, metadata.ancestors[-1], None)
    unpack(sparse)  # checks the features, which a script may have replaced
    return sparse, metadata


def wrap(y: SparseTensor, metadata: Metadata | None = None) -> SparseConvNetTensor:
    """A layer's result as a SparseConvNetTensor. Without `metadata`, it starts a new batch."""
    _, sites, _ = unpack(y)
    metadata = (metadata or Metadata((sites,))).followed_by(sites)
    return SparseConvNetTensor(y.features, metadata, torch.tensor(y.spatial_size))


class Module(Layer):
    """The base of all the layers of `scn`."""

    def input_spatial_size(self, out_size: Any) -> Any:
        """The input size that gives an output size: the same one, unless the layer resamples.

        Args:
            out_size: the output's size along each axis.
        """
        return out_size
