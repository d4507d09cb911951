"""LightningModules."""

from .classification import Classification
from .generation import Autoencoding
from .segmentation import Segmentation

__all__ = ["Autoencoding", "Classification", "Segmentation"]
