"""Finding the sites of an index tensor once, however many `SparseConvTensor`s are made from it."""

import weakref
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from .sites import Sites

__all__ = ["Indices"]

# By the id of the index tensor. The references are weak, so that kernel maps are freed with the
# last `SparseConvTensor` on them even if a dataset keeps the index tensor.
_IN_USE: dict[int, "weakref.ref[Indices]"] = {}


class Indices:
    """An index tensor, which a model may edit in place, and the sites that it last described.

    Made from a layer's output sites, it has no tensor until a model asks for one.
    """

    def __init__(self, sites: Sites | None = None) -> None:
        self._sites = sites
        self._tensor: Tensor | None = None
        self._described: Tensor | None = None  # a copy of the tensor as it was for `_sites`

    @staticmethod
    def of(tensor: Tensor) -> "Indices":
        """The one in use for this very tensor, or a new one."""
        reference = _IN_USE.get(id(tensor))
        indices = None if reference is None else reference()
        if indices is None:
            indices = Indices()
            indices._adopt(tensor)
        return indices

    @property
    def tensor(self) -> Tensor:
        """`[rows, 1 + D]` int32."""
        if self._tensor is not None:
            return self._tensor
        assert self._sites is not None
        with torch.inference_mode(False):  # it may be edited after inference has ended
            tensor = self._sites.template.coords.int()
        self._described = tensor.clone()
        self._adopt(tensor)
        return tensor

    def sites(self, spatial_shape: tuple[int, ...], batch_size: int, device: torch.device) -> Sites:
        """The sites that the tensor describes now, on this grid."""
        if self._sites is not None and not self._is_edited():
            known = self._sites.template
            grid = (self._sites.spatial_shape, known.batch_size, known.device)
            if grid == (spatial_shape, batch_size, device):
                return self._sites
        tensor = self.tensor
        self._sites = Sites.of_indices(tensor.to(device), spatial_shape, batch_size)
        self._described = tensor.clone()
        return self._sites

    def __reduce__(self) -> tuple[Callable[[Tensor], "Indices"], tuple[Tensor]]:
        return Indices.of, (self.tensor,)

    def _adopt(self, tensor: Tensor) -> None:
        self._tensor = tensor
        # The callback is not Python code, in which a KeyboardInterrupt would be lost.
        _IN_USE[id(tensor)] = weakref.ref(self, partial(_IN_USE.pop, id(tensor)))

    def _is_edited(self) -> bool:
        """Compares values, since torch counts no edits through NumPy, `.data` or in inference."""
        if self._tensor is None or self._described is None:
            return False
        return not torch.equal(self._tensor, self._described)
