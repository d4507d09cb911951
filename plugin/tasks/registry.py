"""The names by which model files know tasks."""

from ..utils.registry import Registry

TASKS = Registry("task", "sparselight.tasks")
