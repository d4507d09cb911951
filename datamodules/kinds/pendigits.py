"""The embedded data set. `embedded/pendigits.md` has its source and licence."""

from functools import cache
from importlib import resources

import numpy as np

from ..core.registries import register_data
from ..core.samples import Array, Sample
from ..splits.digests import digest_of_bytes, digest_of_text
from ..splits.division import Candidates
from ..splits.record import SampleId
from ..splits.splitting import Splits
from .strokes import StrokeData


@register_data("pendigits")
class PendigitsData(StrokeData):
    """UCI Pendigits: 10,992 digits of eight pen positions each. Other writers made the test set."""

    def load(self) -> Splits:
        if self.path is not None:
            return super().load()
        trained, tested = _embedded()
        digits = np.concatenate([trained, tested])
        named = ["train"] * len(trained) + ["test"] * len(tested)
        candidates = Candidates(
            _embedded_ids(), named, digits[:, -1], [None] * len(digits), "digit {}".format
        )
        train, val, test = (_samples(digits[rows]) for rows in self._divide(candidates))
        return Splits(train, val, test, [str(digit) for digit in range(10)])


def _embedded() -> tuple[Array, Array]:
    """The training and the test rows."""
    packed = resources.files("sparselight.datamodules") / "embedded" / "pendigits.npz"
    with packed.open("rb") as file, np.load(file) as arrays:
        return arrays["train"], arrays["test"]


@cache
def _embedded_ids() -> tuple[SampleId, ...]:
    digits, file = np.concatenate(_embedded()), digest_of_text("pendigits.npz")
    contents = (digest_of_bytes(row[:-1].tobytes()) for row in digits)
    return tuple(SampleId(content, file, file, row) for row, content in enumerate(contents))


def _samples(rows: Array) -> list[Sample]:
    return [Sample(row[:-1].reshape(8, 2), int(row[-1])) for row in rows]
