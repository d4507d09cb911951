"""Spatially sparse convolutional networks. Importing this loads neither Lightning nor Hydra."""

import importlib
from typing import TYPE_CHECKING, Any

from sparselight import ops
from sparselight.ops import SparseTensor, backend, voxelize

from . import nn
from .inspection import BackendMismatch, compare_backends, count_costs, time_layers
from .models import ModelFileError, load_model, optimize_for_inference
from .network import NetworkError, build_network, register_layer
from .nn.planning import plan

if TYPE_CHECKING:
    from .datamodules import register_data, register_encoder, register_format, register_transform
    from .prediction import Predictor, register_decoder
    from .tasks import register_loss, register_task

__version__ = "0.1.0"

__all__ = [
    "BackendMismatch",
    "ModelFileError",
    "NetworkError",
    "Predictor",
    "SparseTensor",
    "backend",
    "build_network",
    "compare_backends",
    "count_costs",
    "load_model",
    "nn",
    "ops",
    "optimize_for_inference",
    "plan",
    "register_data",
    "register_decoder",
    "register_encoder",
    "register_format",
    "register_layer",
    "register_loss",
    "register_task",
    "register_transform",
    "time_layers",
    "voxelize",
]

# These load when they are first named, so that the layers need nothing but torch.
_PACKAGE_OF = {
    "Predictor": "prediction",
    "register_data": "datamodules",
    "register_decoder": "prediction",
    "register_encoder": "datamodules",
    "register_format": "datamodules",
    "register_loss": "tasks",
    "register_task": "tasks",
    "register_transform": "datamodules",
}


def __getattr__(name: str) -> Any:
    if name not in _PACKAGE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_PACKAGE_OF[name]}"), name)
