"""Spatially sparse convolutional networks. Importing this loads neither Lightning nor Hydra."""

from sparselight import ops
from sparselight.ops import SparseTensor, backend, voxelize

from . import nn
from .network import NetworkError, build_network, register_layer

__version__ = "0.1.0"

__all__ = [
    "NetworkError",
    "SparseTensor",
    "backend",
    "build_network",
    "nn",
    "ops",
    "register_layer",
    "voxelize",
]
