"""The matrix products of a convolution in a recorded graph."""

import torch
from torch import Tensor
from torch.nn import functional

from .keys import take


def multiply(rows: Tensor, weight: Tensor, groups: int) -> Tensor:
    """`[n, offsets, channels]` and `[out, offsets * channels / groups]` to `[n, out]`."""
    if groups == 1:
        return functional.linear(rows.flatten(1), weight)
    by_group = rows.unflatten(2, (groups, -1)).permute(2, 0, 1, 3).flatten(2)
    products: Tensor = by_group @ weight.unflatten(0, (groups, -1)).mT
    return products.transpose(0, 1).flatten(1)


def multiply_gathered(rows: Tensor, table: Tensor, weight: Tensor, groups: int) -> Tensor:
    """`multiply` for `rows[table]`, which is by far the largest value in a graph."""
    if groups == 1 and torch.onnx.is_in_onnx_export():
        product: Tensor = GATHERED_PRODUCT(rows, table, weight)
        return product
    return multiply(take(rows, table), weight, groups)


# As one operator, it can be given a translation that never holds all of that value, as
# `sparselight.export_onnx` does. Without one, torch takes it apart again.
_NAME = "sparselight_onnx::gathered_product"
torch.library.define(_NAME, "(Tensor rows, Tensor table, Tensor weight) -> Tensor")
torch.library.impl(
    _NAME,
    "CompositeImplicitAutograd",
    lambda rows, table, weight: multiply(take(rows, table), weight, 1),
)
GATHERED_PRODUCT = torch.ops.sparselight_onnx.gathered_product.default
