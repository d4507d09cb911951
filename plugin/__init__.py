"""Spatially sparse convolutional networks. Importing this loads neither Lightning nor Hydra."""

from sparselight import ops
from sparselight.ops import SparseTensor, backend, voxelize

from . import nn
from .inspection import BackendMismatch, compare_backends, count_costs, time_layers
from .models import ModelFileError, load_model, optimize_for_inference
from .network import NetworkError, build_network, register_layer

__version__ = "0.1.0"

__all__ = [
    "BackendMismatch",
    "ModelFileError",
    "NetworkError",
    "SparseTensor",
    "backend",
    "build_network",
    "compare_backends",
    "count_costs",
    "load_model",
    "nn",
    "ops",
    "optimize_for_inference",
    "register_layer",
    "time_layers",
    "voxelize",
]
