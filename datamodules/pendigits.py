"""The embedded data set. `embedded/pendigits.md` has its source and licence."""

from importlib import resources

import numpy as np

from .module import Splits, stratified_draw
from .samples import Array, Sample
from .strokes import Strokes


class Pendigits(Strokes):
    """UCI Pendigits: 10,992 digits of eight pen positions each. Other writers made the test set."""

    def load(self) -> Splits:
        if self.path is not None:
            return super().load()
        packed = resources.files("sparselight.datamodules") / "embedded" / "pendigits.npz"
        with packed.open("rb") as file, np.load(file) as arrays:
            train, test = arrays["train"], arrays["test"]
        kept, drawn = stratified_draw(train[:, -1], self.val_fraction, self.split_seed)
        classes = [str(digit) for digit in range(10)]
        return Splits(_samples(train[kept]), _samples(train[drawn]), _samples(test), classes)


def _samples(rows: Array) -> list[Sample]:
    return [Sample(row[:-1].reshape(8, 2), int(row[-1])) for row in rows]
