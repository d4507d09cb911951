"""Tasks: LightningModules that own their loss, their metrics and the decoding of their outputs."""

from ..recipe import Recipe
from .classification import Classification
from .data_view import DataView
from .generation import Autoencoding
from .instances import InstanceSegmentation
from .losses import register_loss
from .muon import KernelMuon
from .parts import PartSegmentation
from .regression import Regression
from .scores import Sums
from .segmentation import Segmentation
from .supervised import Supervised
from .task import Task, register_task

__all__ = [
    "Autoencoding",
    "Classification",
    "DataView",
    "InstanceSegmentation",
    "KernelMuon",
    "PartSegmentation",
    "Recipe",
    "Regression",
    "Segmentation",
    "Sums",
    "Supervised",
    "Task",
    "register_loss",
    "register_task",
]
