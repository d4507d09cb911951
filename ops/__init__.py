"""Sparse tensors and the operators on them, as functions."""

from .combine import add, concat, union
from .convolution import conv, conv_transpose, submanifold_conv
from .dispatch import backend
from .local_response import local_response_norm
from .normalization import batch_norm
from .pooling import avg_pool, broadcast, global_avg_pool, global_max_pool, max_pool, unpool
from .selection import interpolate, prune
from .tensor import SparseTensor
from .voxels import voxelize

__all__ = [
    "SparseTensor",
    "add",
    "avg_pool",
    "backend",
    "batch_norm",
    "broadcast",
    "concat",
    "conv",
    "conv_transpose",
    "global_avg_pool",
    "global_max_pool",
    "interpolate",
    "local_response_norm",
    "max_pool",
    "prune",
    "submanifold_conv",
    "union",
    "unpool",
    "voxelize",
]
