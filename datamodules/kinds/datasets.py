"""A user's own torch Datasets."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..splits.splitting import Splits, Subset, stratified_draw
from .kind import DataKind


class DatasetData(DataKind):
    """Datasets in which an item is a `Sample` for the `encoder`, or `(SparseTensor, label)`.

    Args:
        train: anything with a length and items by number.
        classes: their number or their names; None if the samples have only other targets.
        val: by default, drawn at random from `train`.
        test: by default, nothing is tested.
    """

    def __init__(
        self,
        train: Any,
        classes: int | Sequence[str] | None = None,
        val: Any = None,
        test: Any = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self.datasets = (train, val, test)
        names = range(classes) if isinstance(classes, int) else classes or ()
        self.names = [str(name) for name in names]

    def load(self) -> Splits:
        train, val, test = self.datasets
        if val is None:
            rows = stratified_draw(np.zeros(len(train), int), self.val_fraction, self.split_seed)
            train, val = (Subset(train, part) for part in rows)
        return Splits(train, val, () if test is None else test, self.names)
