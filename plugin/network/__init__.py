"""The network language: a registry of layers, and a builder that reads specs."""

from .builder import build_network
from .errors import NetworkError
from .registry import register_layer

__all__ = ["NetworkError", "build_network", "register_layer"]
