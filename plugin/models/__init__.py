"""Saving, loading and speeding up trained models, without Lightning."""

from .inference import optimize_for_inference
from .storage import ModelFileError, load_model

__all__ = ["ModelFileError", "load_model", "optimize_for_inference"]
