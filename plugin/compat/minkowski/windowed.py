"""What convolutions and pools share: a kernel, and finding the sites that they write."""

import operator
from typing import Any, NamedTuple

from torch import Tensor, nn

from sparselight import ops

from .kernels import KernelGenerator, Size, Window, describe, stretched
from .keys import CoordinateMapKey
from .rows import check_same_manager
from .tensors import SparseTensor, require_sparse

Coordinates = Tensor | CoordinateMapKey | SparseTensor | None


class Operands(NamedTuple):
    """A layer's call as our operators take it."""

    x: ops.SparseTensor
    target: ops.SparseTensor
    stride: list[int] | int
    padding: Size
    dilation: Size


class MinkowskiModuleBase(nn.Module):
    """The base class of MinkowskiEngine's layers. It adds nothing to a torch module."""


class Windowed(MinkowskiModuleBase):
    """A layer that slides a kernel over the grid.

    Its call takes `coordinates` after the input: the sites to write, as a `SparseTensor`, a key,
    or `[M, 1 + D]` integers with a tensor stride of 1.
    """

    def __init__(self, kernel_generator: KernelGenerator, is_transpose: bool) -> None:
        super().__init__()
        self.kernel_generator = kernel_generator
        self.dimension = kernel_generator.dimension
        self.is_transpose = is_transpose

    def extra_repr(self) -> str:
        return describe(self.kernel_generator)

    def _output_key(self, input: SparseTensor, coordinates: Any) -> CoordinateMapKey:
        require_sparse(input, self.dimension)
        manager = input.coordinate_manager
        if coordinates is None:
            key = input.coordinate_map_key
            return manager.sets.output_key(key, self.kernel_generator, self.is_transpose)
        if isinstance(coordinates, SparseTensor):
            check_same_manager(input, coordinates)
            return coordinates.coordinate_map_key
        if isinstance(coordinates, CoordinateMapKey):
            return coordinates
        return manager.insert_and_map(coordinates)[0]

    def _strides(self, input: SparseTensor, key: CoordinateMapKey) -> tuple[list[int], list[int]]:
        """The tensor strides of the side whose sites the taps read, and of the kernel's centres."""
        strides = (input.tensor_stride, key.get_tensor_stride())
        return strides[::-1] if self.is_transpose else strides

    def _operands(self, input: SparseTensor, key: CoordinateMapKey, window: Window) -> Operands:
        """`window` counts in steps of the finer tensor stride."""
        sets = input.coordinate_manager.sets
        source, target = sets.set_of(input.coordinate_map_key), sets.set_of(key)
        fine, coarse = self._strides(input, key)
        if source.in_cells and target.in_cells and not any(map(operator.mod, coarse, fine)):
            stride = list(map(operator.floordiv, coarse, fine))
            x = source.in_cells.with_features(input.F)
            return Operands(x, target.in_cells, stride, window.padding, window.dilation)
        # Sites off their stride's grid: work in the finest units, with the window stretched.
        _, padding, dilation = stretched(window, fine)
        x = source.in_units.with_features(input.F)
        return Operands(x, target.in_units, 1, padding, dilation)

    def _gather(self, input: SparseTensor, key: CoordinateMapKey) -> tuple[Tensor, Tensor]:
        """For a kernel that is no box: `[M, taps, C]` features, and whether each tap has a site."""
        rows = input.coordinate_manager.sets.neighbour_rows(
            input.coordinate_map_key, key, self.kernel_generator, self.is_transpose
        )
        return ops.take_rows(input.F, rows.flatten()).unflatten(0, rows.shape), rows >= 0
