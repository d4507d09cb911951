"""What convolutions and pools have in common."""

from typing import Any

import torch
from torch import Tensor

from sparselight import ops

from ..checks import FailedCheck
from .convolving import on_grid
from .core import PerAxis, SparseConvTensor, layer_output, new_side
from .enums import ConvAlgo
from .indice_data import IndiceData, Side, Window
from .modules import SparseModule
from .ops import get_conv_output_size

__all__ = ["WindowLayer"]

_VOXEL_COUNT = "max_num_voxels_during_training"  # the buffer's key in spconv's checkpoints


class WindowLayer(SparseModule):
    """A layer that slides a window over the grid.

    Args:
        ndim: the number of spatial axes.
        kernel_size, stride, padding, dilation: as in torch; one number, or one for each axis.
        indice_key: the name under which the output's `indice_dict` remembers this layer's sites.
            An inverse convolution with the same key returns to them.
        algo: kept for models to read. Every algorithm runs alike here.
        record_voxel_count: keep the greatest number of output sites so far in a buffer.
        name: a label, which has no effect.
    """

    def __init__(
        self,
        ndim: int,
        kernel_size: PerAxis,
        stride: PerAxis,
        padding: PerAxis,
        dilation: PerAxis,
        indice_key: str | None,
        algo: ConvAlgo | None,
        record_voxel_count: bool,
        name: str | None,
    ) -> None:
        super().__init__(name)
        self.ndim = ndim
        self.kernel_size = list(ops.per_axis("kernel_size", kernel_size, ndim))
        self.stride = list(ops.per_axis("stride", stride, ndim))
        self.padding = list(ops.per_axis("padding", padding, ndim, least=0))
        self.dilation = list(ops.per_axis("dilation", dilation, ndim))
        self.indice_key = indice_key
        self.algo = ConvAlgo.Native if algo is None else algo
        self.record_voxel_count = record_voxel_count
        if record_voxel_count:
            self.register_buffer(_VOXEL_COUNT, torch.zeros(1, dtype=torch.int32))

    def get_max_num_voxels(self) -> Tensor | None:
        """The greatest number of output sites so far, or None if it is not recorded."""
        return getattr(self, _VOXEL_COUNT, None)

    def extra_repr(self) -> str:
        settings = {name: getattr(self, name) for name in (*Window._fields, "indice_key")}
        return ", ".join(f"{name}={value!r}" for name, value in settings.items())

    def _window(self) -> Window:
        return Window(self.kernel_size, self.stride, self.padding, self.dilation)

    def _resampled(
        self, x: SparseConvTensor, source: Side, result: ops.SparseTensor, transposed: bool = False
    ) -> SparseConvTensor:
        """Wrap a result that has new sites, and remember both sets under the layer's key."""
        if x.find_indice_pair(self.indice_key) is not None:
            raise FailedCheck(
                f"indice_key {self.indice_key!r} is already in use; only submanifold and inverse "
                "convolutions can use an earlier layer's key"
            )
        if result.spatial_size is None:
            result = on_grid(result, get_conv_output_size(source.spatial_shape, *self._window()))
        target = new_side(result)
        output = layer_output(x, result.features, target)
        if self.indice_key is not None:
            output.indice_dict[self.indice_key] = IndiceData(
                source, target, self._window(), self.algo, is_transposed=transposed
            )
        if self.record_voxel_count and (count := self.get_max_num_voxels()) is not None:
            count.clamp_(min=target.sites.row_count)
        return output

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        # Counting is often turned on for a model that was trained without it.
        if (count := self.get_max_num_voxels()) is not None:
            state_dict.setdefault(prefix + _VOXEL_COUNT, torch.zeros_like(count))
        super()._load_from_state_dict(state_dict, prefix, *rest)
