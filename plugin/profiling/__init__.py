"""Context managers that count, time and cross-check what a model does."""

from .compare import BackendMismatch, compare_backends
from .costs import count_costs
from .timers import time_layers

__all__ = ["BackendMismatch", "compare_backends", "count_costs", "time_layers"]
