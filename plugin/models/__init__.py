"""Saving, loading and speeding up trained models, without Lightning."""

from .errors import ModelFileError
from .inference import optimize_for_inference
from .storage import load_model, save_model

__all__ = ["ModelFileError", "load_model", "optimize_for_inference", "save_model"]
