"""What convolutions and pools share: a kernel, and finding the sites that they write."""

from typing import Any

from torch import Tensor, nn

from sparselight import ops

from .kernels import KernelGenerator, describe
from .keys import CoordinateMapKey
from .rows import check_same_manager
from .tensors import SparseTensor, require_sparse

Coordinates = Tensor | CoordinateMapKey | SparseTensor | None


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

    def _finer_stride(self, input: SparseTensor, key: CoordinateMapKey) -> list[int]:
        """The distance between taps, before dilation."""
        return key.get_tensor_stride() if self.is_transpose else input.tensor_stride

    def _gather(self, input: SparseTensor, key: CoordinateMapKey) -> tuple[Tensor, Tensor]:
        """For a kernel that is no box: `[M, taps, C]` features, and whether each tap has a site."""
        rows = input.coordinate_manager.sets.neighbour_rows(
            input.coordinate_map_key, key, self.kernel_generator, self.is_transpose
        )
        return ops.take_rows(input.F, rows.flatten()).unflatten(0, rows.shape), rows >= 0


def operands(input: SparseTensor, key: CoordinateMapKey) -> tuple[ops.SparseTensor, ...]:
    """The input as our operators take it, and their `target`."""
    manager = input.coordinate_manager
    x = manager.sets.sites_of(input.coordinate_map_key).with_features(input.F)
    return x, manager.sets.sites_of(key)
