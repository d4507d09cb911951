"""Sparse tensors and the operators on them, as functions."""

from .attention import sequence_attention
from .combine import add, concat, union
from .common.geometry import per_axis
from .convolution import conv, conv_transpose, submanifold_conv
from .core.tensor import SparseTensor
from .local_response import local_response_norm
from .normalization import batch_norm
from .pooling import (
    avg_pool,
    broadcast,
    global_avg_pool,
    global_max_pool,
    global_sum_pool,
    max_pool,
    sum_pool,
    unpool,
)
from .rotary import rotary
from .runtime.dispatch import backend
from .selection import find_rows, interpolate, prune, take_rows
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
    "find_rows",
    "global_avg_pool",
    "global_max_pool",
    "global_sum_pool",
    "interpolate",
    "local_response_norm",
    "max_pool",
    "per_axis",
    "prune",
    "rotary",
    "sequence_attention",
    "submanifold_conv",
    "sum_pool",
    "take_rows",
    "union",
    "unpool",
    "voxelize",
]
