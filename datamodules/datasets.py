"""A user's own torch Datasets."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .module import PointDataModule, Splits, Subset, stratified_draw


class Datasets(PointDataModule):
    """Datasets whose items are `Sample`s, for the `encoder`, or `(SparseTensor, label)` pairs.

    `classes` is their number or their names. Without `val`, it is drawn at random from `train`.
    """

    def __init__(
        self,
        train: Any,
        classes: int | Sequence[str],
        val: Any = None,
        test: Any = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self.datasets = (train, val, test)
        self.names = list(map(str, range(classes) if isinstance(classes, int) else classes))

    def load(self) -> Splits:
        train, val, test = self.datasets
        if val is None:
            rows = stratified_draw(np.zeros(len(train), int), self.val_fraction, self.split_seed)
            train, val = (Subset(train, part) for part in rows)
        return Splits(train, val, () if test is None else test, self.names)
