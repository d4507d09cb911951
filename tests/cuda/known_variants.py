"""The variants that the backend can choose, and the setting that decides between some of them."""

import itertools
from contextlib import contextmanager

import torch

from sparselight.ops.common.precision import FLOAT_TYPES
from sparselight.ops.cuda import tiling, variants
from sparselight.ops.cuda.tile_table import TABLE


@contextmanager
def precision(name):
    convolutions = torch.backends.cudnn.conv
    before, convolutions.fp32_precision = convolutions.fp32_precision, name
    try:
        yield
    finally:
        convolutions.fp32_precision = before


def all_variants(architecture):
    """Every variant that some input leads to."""
    found = {variants.Variant("kernel_map")}
    for dtype in FLOAT_TYPES:
        found.add(variants.Variant("local_response", dtype))
        for family, channels in itertools.product(
            ("depthwise", "pooling", "normalization"), (1, 8)
        ):
            found.add(variants.by_vector(family, dtype, channels))
        for name, width in itertools.product(("ieee", "tf32"), tiling.WIDTHS):
            with precision(name):
                arithmetic = tiling.arithmetic_of(dtype, architecture)
            row = TABLE[arithmetic, width]
            found |= {tiling.convolution_variant(dtype, arithmetic, row, h) for h in row.heights}
            found |= {tiling.weight_grad_variant(dtype, arithmetic, s) for s in row.grad_sides}
    return sorted(found, key=repr)
