"""The matrix products that the CUDA backend runs in a training step of the default U-Net."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

import sparselight as sl
from sparselight.configs import compose
from sparselight.nn.convolution import Convolution
from sparselight.ops.cuda import plan as plans
from sparselight.ops.cuda import tiling
from sparselight.ops.cuda.tile_table import TABLE
from sparselight.ops.cuda.tiling import LayerSizes, Tiling


class Product(NamedTuple):
    """A convolution, forward or back to its input, or with `is_weight_grad` its weight gradient."""

    level: int  # of the rows that the convolution writes; 0 is the finest
    is_weight_grad: bool
    weight_shape: torch.Size
    transposed: bool
    table: Tensor
    source_rows: int
    rows: int

    def layer(self, dtype: torch.dtype, arithmetic: str) -> LayerSizes:
        return tiling.layer_of(self.weight_shape, 1, self.transposed, dtype, arithmetic)

    def tiling(self, layer: LayerSizes, multiprocessors: int) -> Tiling:
        """As the backend chooses it from the table."""
        if self.is_weight_grad:
            row, pairs = TABLE[layer.grad_key], min(self.rows, self.source_rows)
            return tiling.tile_weight_grad(row, layer, pairs, multiprocessors)
        return tiling.tile_convolution(TABLE[layer.key], layer, self.rows, multiprocessors)


def unet_products(coords: Tensor) -> list[Product]:
    """Their tables are built in plain torch, on the CPU."""
    network = sl.build_network(compose("network=unet").network, in_channels=3, dim=3, num_classes=4)
    products: list[Product] = []
    tables: dict[tuple[Any, bool], Tensor] = {}

    def product(layer: Convolution, route: Any, level: int, is_backward: bool) -> Product:
        kernel_map, reverse = route.kernel_map, route.reverse != is_backward
        rows, source_rows = kernel_map.rows(reverse), kernel_map.rows(not reverse)
        if (kernel_map, reverse) not in tables:
            pairs = kernel_map.plan("reference", reverse)
            tables[kernel_map, reverse] = plans.from_reference(pairs, rows, kernel_map.volume)
        table = tables[kernel_map, reverse]
        return Product(level, False, layer.weight.shape, reverse, table, source_rows, rows)

    def record(layer: Convolution, inputs: tuple[sl.SparseTensor], output: sl.SparseTensor) -> None:
        route, is_first = layer._route(inputs[0]), not products
        forward = product(layer, route, _level(output), is_backward=False)
        products.extend([forward, forward._replace(is_weight_grad=True)])
        if not is_first:
            products.append(product(layer, route, _level(inputs[0]), is_backward=True))

    for layer in network.modules():
        if isinstance(layer, Convolution):
            layer.register_forward_hook(record)
    with torch.no_grad():
        network(sl.SparseTensor(torch.zeros(len(coords), 3), coords))
    return products


def _level(x: sl.SparseTensor) -> int:
    level, parent = 0, x._parent
    while parent is not None:
        level, parent = level + 1, parent.parent
    return level
