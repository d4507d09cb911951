"""Features on the active sites of a grid."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import torch
from torch import Tensor

from ..common.box import COORDS_CHANGED
from ..common.geometry import MAX_DIM, PerAxis, Size, format_size, per_axis
from ..common.precision import FLOAT_TYPES
from ..common.tracers import is_exporting
from ..runtime.dispatch import eager, eager_unless_planned
from .alignment import Parts, add_by_coordinate
from .coordinates import first_row, require_tensor
from .sites import Parent, Sites
from .traced.sites import TracedSites

T = TypeVar("T")


class SparseTensor:
    """A batch of grids that are zero except at their active sites.

    Row `i` of `features` belongs to the site in row `i` of `coords`. Operators return new tensors,
    and tensors on the same sites share the kernel maps that were built for them.

    Args:
        features: `[N, C]` floats, one row for each site, on the device of `coords`.
        coords: `[N, 1 + D]` distinct integers, the sample index first, for 1 to 10 axes. They are
            copied, and their order is kept. `voxelize` merges points that share a site.
        spatial_size: the grid's size, as one number or one for each axis. Without it the grid is
            unbounded, and positions may be negative.
        batch_size: the number of samples; by default, one more than the greatest sample index.
            Needed only if the last samples may be empty.

    >>> x = SparseTensor(torch.tensor([[5.0]]), torch.tensor([[0, 2]]), spatial_size=4)
    >>> x.to_dense()
    tensor([[[0., 0., 5., 0.]]])
    """

    __slots__ = ("__weakref__", "_features", "_parent", "_sites")
    _features: Tensor
    _sites: Sites
    _parent: Parent | None

    @eager
    def __init__(
        self,
        features: Tensor,
        coords: Tensor,
        spatial_size: PerAxis | None = None,
        batch_size: int | None = None,
    ) -> None:
        kind = TracedSites if is_exporting() else Sites
        self._sites = kind.of(coords, spatial_size, batch_size)
        self._features = _checked(features, self._sites)
        self._parent = None

    @staticmethod
    @eager
    def from_dense(dense: Tensor) -> "SparseTensor":
        """Keep the sites of a dense tensor at which any channel is not zero.

        Args:
            dense: `[batch, C, *size]` floats, with 1 to 10 spatial axes.

        Returns:
            `[N, C]` features on sorted sites, with the spatial size and batch size of `dense`.

        >>> SparseTensor.from_dense(torch.tensor([[[0.0, 7.0, 8.0]]])).coords.tolist()
        [[0, 1], [0, 2]]
        """
        require_tensor("dense", dense)
        if not 3 <= dense.dim() <= 2 + MAX_DIM:
            raise ValueError(
                f"expected a dense [batch, channels, *size] tensor with 1 to {MAX_DIM} spatial "
                f"axes, got shape {list(dense.shape)}"
            )
        coords = (dense != 0).any(1).nonzero()
        features = dense.movedim(1, -1)[coords.unbind(1)]
        return SparseTensor(features, coords, dense.shape[2:], dense.shape[0])

    @property
    def features(self) -> Tensor:
        """`[N, C]`, one row for each site. `with_features` gives a tensor with other ones."""
        return self._features

    @property
    def coords(self) -> Tensor:
        """`[N, 1 + D]` int64, the sample index first. Read only: kernel maps are cached on them."""
        return self._sites.coords

    @property
    def spatial_size(self) -> Size | None:
        """The grid's size along each axis, or None if it is unbounded."""
        return self._sites.grid.spatial_size

    @property
    def batch_size(self) -> int:
        """The number of samples, including those without a site."""
        return self._sites.grid.batch_size

    @property
    def dim(self) -> int:
        """The number of spatial axes."""
        return self._sites.dim

    @property
    def device(self) -> torch.device:
        """The device of the features and the coordinates."""
        return self._features.device

    @property
    def dtype(self) -> torch.dtype:
        """The type of the features."""
        return self._features.dtype

    @eager_unless_planned
    def with_features(self, features: Tensor) -> "SparseTensor":
        """A tensor with other features on the same sites, which keep their cached kernel maps.

        Args:
            features: `[N, C']` floats in the order of `coords`, with any number of channels.

        >>> x = SparseTensor.from_dense(torch.tensor([[[-1.0, 0.0, 2.0]]]))
        >>> x.with_features(x.features.abs()).to_dense()
        tensor([[[1., 0., 2.]]])
        """
        return on_sites(_checked(features, self._sites), self._sites, self._parent)

    @eager_unless_planned
    def cached(self, key: Hashable, make: Callable[[], T]) -> T:
        """Work something out once for these sites, such as an order of them, and share it.

        All tensors on the same sites share the result, and it is freed with them.

        Args:
            key: names the result. Include your layer's name, and each setting that it depends on.
            make: computes it from the coordinates alone. It must not hold on to a `SparseTensor`.

        >>> x = SparseTensor(torch.ones(2, 1), torch.tensor([[0, 7], [0, 3]]))
        >>> order = x.cached("my order", lambda: x.coords[:, 1].argsort())
        >>> x.with_features(torch.ones(2, 5)).cached("my order", list) is order
        True
        """
        result: T = self._sites.cached(key, make)
        return result

    @eager
    def to(self, *args: Any, **kwargs: Any) -> "SparseTensor":
        """Convert the features as `Tensor.to` does. Coordinates follow to a device, as integers.

        Args:
            args, kwargs: those of `Tensor.to`, such as a device or a floating-point dtype.
                `non_blocking` holds for the coordinates too, unless they go to the CPU.

        >>> SparseTensor.from_dense(torch.ones(1, 1, 2)).to(torch.float64).dtype
        torch.float64
        """
        features = self._features.to(*args, **kwargs)
        if features.device == self.device:
            return self.with_features(features)
        # Among the positional arguments of `Tensor.to`, `non_blocking` is the first flag.
        flags = [argument for argument in args if isinstance(argument, bool)]
        return self._follow(features, flags[0] if flags else kwargs.get("non_blocking", False))

    def cpu(self) -> "SparseTensor":
        """The tensor with its features and coordinates on the CPU."""
        return self.to("cpu")

    @eager
    def cuda(
        self, device: torch.device | int | None = None, non_blocking: bool = False
    ) -> "SparseTensor":
        """The tensor with its features and coordinates on a GPU.

        Args:
            device: the GPU or its index; by default, the current one.
            non_blocking: do not wait for the copies, if the tensor is in pinned memory.
        """
        return self._follow(self._features.cuda(device, non_blocking), non_blocking)

    def detach(self) -> "SparseTensor":
        """The tensor with its features detached from autograd's graph. They share their memory."""
        return self.with_features(self._features.detach())

    def pin_memory(self) -> "SparseTensor":
        """The tensor in pinned memory, coordinates and all. Cached kernel maps stay behind."""
        features = self._features.contiguous().pin_memory()  # torch cannot pin an expanded tensor
        parent = self._parent and self._parent.pin_memory()
        return on_sites(features, self._sites.pin_memory(), parent)

    @eager_unless_planned
    def to_dense(self, spatial_size: PerAxis | None = None) -> Tensor:
        """Write the features into a dense grid of zeros.

        A site outside the dense grid, such as one at a negative position, is an error.

        Args:
            spatial_size: the dense grid's size, as one number or one for each axis. By default it
                is the tensor's own, and an unbounded grid runs from 0 to its last site.

        Returns:
            `[batch_size, C, *size]`.

        >>> x = SparseTensor(torch.tensor([[5.0]]), torch.tensor([[0, 1]]))
        >>> x.to_dense(), x.to_dense(3)
        (tensor([[[0., 5.]]]), tensor([[[0., 5., 0.]]]))
        """
        if type(self._sites) is TracedSites:
            return self._sites.to_dense(self._features, spatial_size)
        positions = self.coords[:, 1:]
        if self.spatial_size is not None and _is_same_size(spatial_size, self.spatial_size):
            size = self.spatial_size
        else:
            if spatial_size is None:
                has_sites = len(positions) > 0
                spatial_size = (positions.amax(0).clamp(min=0) + 1).tolist() if has_sites else 1
            size = per_axis("spatial_size", spatial_size, self.dim)
            outside = (positions < 0) | (positions >= positions.new_tensor(size))
            if outside.any():
                raise ValueError(
                    f"a dense grid of size {format_size(size)} starts at 0 and cannot hold every "
                    f"site: {first_row(outside, self.coords)}, with the sample index first"
                )
        dense = self._features.new_zeros(self.batch_size, self._features.shape[1], *size)
        dense.movedim(1, -1)[self.coords.unbind(1)] = self._features
        return dense

    @eager_unless_planned
    def __add__(self, other: "SparseTensor") -> "SparseTensor":
        """Add by coordinate; see `sparselight.ops.add`."""
        if not isinstance(other, SparseTensor):
            return NotImplemented
        return on_sites(*add_by_coordinate([unpack(self), unpack(other)]))

    def _follow(self, features: Tensor, non_blocking: bool) -> "SparseTensor":
        """Take the sites to the device of these features."""
        # The CPU's kernels would read coordinates that have not yet arrived.
        non_blocking = non_blocking and features.device != torch.device("cpu")
        sites = self._sites.to(features.device, non_blocking)
        parent = self._parent and self._parent.to(features.device, non_blocking)
        return on_sites(_checked(features, sites), sites, parent)

    def __repr__(self) -> str:
        return (
            f"SparseTensor(sites={self._sites.count}, channels={self._features.shape[1]}, "
            f"dim={self.dim}, spatial_size={self.spatial_size}, batch_size={self.batch_size}, "
            f"dtype={self.dtype}, device={self.device})"
        )


def _is_same_size(wanted: PerAxis | None, own: Size) -> bool:
    return wanted is None or per_axis("spatial_size", wanted, len(own)) == own


def on_sites(features: Tensor, sites: Sites, parent: Parent | None) -> SparseTensor:
    """Wrap an operator's result, which needs no checks."""
    tensor = SparseTensor.__new__(SparseTensor)
    tensor._features, tensor._sites, tensor._parent = features, sites, parent
    return tensor


def sites_of(x: SparseTensor) -> Sites:
    return x._sites


def unpack(x: SparseTensor, name: str = "the input") -> Parts:
    """The parts of an operator's argument, checked again since `resize_` can change features."""
    if not isinstance(x, SparseTensor):
        hint = "; SparseTensor.from_dense converts one" if isinstance(x, Tensor) else ""
        raise TypeError(f"{name} must be a SparseTensor, got {type(x).__name__}{hint}")
    return _checked(x._features, x._sites), x._sites, x._parent


def check_features(features: Tensor) -> None:
    require_tensor("features", features)
    if features.ndim != 2 or features.shape[1] == 0 or features.layout != torch.strided:
        raise ValueError(
            "features must be a strided [N, C] matrix with at least one channel, "
            f"got shape {list(features.shape)}"
        )
    if features.dtype not in FLOAT_TYPES:
        raise TypeError(
            f"features must be float32, float64, float16 or bfloat16, got {features.dtype}"
        )


def _checked(features: Tensor, sites: Sites) -> Tensor:
    check_features(features)
    if features.shape[0] != sites.coords.shape[0]:
        if sites.coords.shape[0] != sites.count:
            raise ValueError(COORDS_CHANGED)
        raise ValueError(f"got {features.shape[0]} rows of features for {sites.count} sites")
    if features.device != sites.coords.device:
        raise ValueError(
            f"the features are on {features.device}, but the coordinates on {sites.coords.device}"
        )
    return features
