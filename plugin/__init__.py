"""Spatially sparse convolutional networks.

Each name loads when it is first used, so importing this loads neither torch, Lightning nor Hydra.
"""

import importlib
import sys
import threading
from typing import TYPE_CHECKING, Any

from . import fork_hooks, forks  # noqa: F401 (they must be loaded before any fork)

if TYPE_CHECKING:
    from sparselight import ops
    from sparselight.ops import SparseTensor, backend, voxelize

    from . import nn
    from .datamodules import register_data, register_encoder, register_format, register_transform
    from .export import ExportError, export_onnx, export_program
    from .models import ModelFileError, load_model, optimize_for_inference, save_model
    from .network import NetworkError, build_network, register_layer
    from .nn.execution.planning import plan
    from .prediction import Predictor, register_decoder
    from .profiling import BackendMismatch, compare_backends, count_costs, time_layers
    from .runs.experiments import build_experiment
    from .tasks import register_loss, register_task

__version__ = "0.1.0"

__all__ = [
    "BackendMismatch",
    "ExportError",
    "ModelFileError",
    "NetworkError",
    "Predictor",
    "SparseTensor",
    "backend",
    "build_experiment",
    "build_network",
    "compare_backends",
    "count_costs",
    "export_onnx",
    "export_program",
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
    "save_model",
    "time_layers",
    "voxelize",
]

_PACKAGES = ("nn", "ops")
_NAMES_IN = {
    "datamodules": ("register_data", "register_encoder", "register_format", "register_transform"),
    "export": ("ExportError", "export_onnx", "export_program"),
    "profiling": ("BackendMismatch", "compare_backends", "count_costs", "time_layers"),
    "models": ("ModelFileError", "load_model", "optimize_for_inference", "save_model"),
    "network": ("NetworkError", "build_network", "register_layer"),
    "nn.execution.planning": ("plan",),
    "ops": ("SparseTensor", "backend", "voxelize"),
    "prediction": ("Predictor", "register_decoder"),
    "runs.experiments": ("build_experiment",),
    "tasks": ("register_loss", "register_task"),
}
# Python's own locks let threads that enter a package by different modules see it half loaded.
# Subpackages load without this one, since our modules ask for them while they hold such a lock.
_LOADING = threading.RLock()


def __getattr__(name: str) -> Any:
    if name in _PACKAGES:
        return importlib.import_module(f"{__name__}.{name}")
    for package, names in _NAMES_IN.items():
        if name in names:
            with _LOADING:
                value = getattr(importlib.import_module(f"{__name__}.{package}"), name)
            globals()[name] = value
            return value
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


# A saved graph finds `torch.ops.sparselight` without naming anything here. With torch loaded
# already, registering the operators costs little.
if "torch" in sys.modules:
    importlib.import_module(f"{__name__}.ops")
