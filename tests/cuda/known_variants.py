"""The variants that the backend can choose, and the setting that decides between some of them."""

from contextlib import contextmanager

import torch

from sparselight.ops.cuda import variants
from sparselight.ops.precision import FLOAT_TYPES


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
        for channels in range(1, 260):
            for family in ("depthwise", "pooling", "normalization"):
                found.add(variants.by_vector(family, dtype, channels))
            for family in ("convolution", "weight_grad"):
                for name in ("ieee", "tf32"):
                    with precision(name):
                        found.add(variants.by_tile(family, dtype, channels, architecture))
    return sorted(found, key=repr)
