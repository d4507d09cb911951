"""Sparse tensors and the operators on them, as functions."""

from .combine import add, concat, union
from .convolution import conv, conv_transpose, submanifold_conv
from .dispatch import backend
from .normalization import batch_norm
from .pooling import avg_pool, global_avg_pool, global_max_pool, max_pool
from .tensor import SparseTensor
from .voxels import voxelize

__all__ = [
    "SparseTensor",
    "add",
    "avg_pool",
    "backend",
    "batch_norm",
    "concat",
    "conv",
    "conv_transpose",
    "global_avg_pool",
    "global_max_pool",
    "max_pool",
    "submanifold_conv",
    "union",
    "voxelize",
]
