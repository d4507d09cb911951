"""SparseConvNet's `ClassificationTrainValidate`. Lightning is loaded only when it is called."""

from .train_validate import ClassificationTrainValidate

__all__ = ["ClassificationTrainValidate"]
