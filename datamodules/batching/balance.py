"""Drawing samples so that each class comes equally often."""

from collections.abc import Iterable

import numpy as np

from ..core.errors import DataError
from ..core.samples import Array


def class_counts(parts: Iterable[Array], classes: int) -> Array:
    """Count each class among these labels."""
    counts = np.zeros(classes, int)
    for labels in parts:
        if labels.max(initial=-1) >= classes:
            raise DataError(f"the label {labels.max()} is not among the {classes} classes")
        counts += np.bincount(labels[labels >= 0], minlength=classes)
    return counts


def class_rarities(parts: Iterable[Array], classes: int) -> Array:
    """For each class, 1 over its count among these labels. The last entry, 0, serves -1."""
    counts = np.append(class_counts(parts, classes), 0)
    if not counts.any():
        raise DataError("data.balance needs classes, and no training sample has one")
    return np.where(counts > 0, 1 / counts.clip(1), 0)
