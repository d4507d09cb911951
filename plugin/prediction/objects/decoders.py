"""The decoders of a model that finds objects."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor

from sparselight.datamodules.core.samples import Array

from ..decoders import ClassDecoder, Prediction, ValueDecoder, register_decoder
from .grouping import Grouping, vote_weights

PLAIN_CLASSES = ("background", "object")  # for data without classes
OFFSET_HEAD = "offset"
OFFSETS = f"{OFFSET_HEAD}/values"  # in a `Prediction`


@register_decoder("objects")
@dataclass(frozen=True)
class ObjectDecoder(ClassDecoder):
    """Gives classes, and holds what it takes to group their points into objects.

    Attributes:
        things: the names of the classes that have objects.
        grouping: the fields of a `Grouping`.
    """

    things: Sequence[str] = ()
    grouping: Mapping[str, Any] | None = None

    @property
    def thing_numbers(self) -> Array:
        return np.array([list(self.names).index(name) for name in self.things], np.int64)

    @property
    def settings(self) -> Grouping:
        assert self.grouping is not None, "the task sets it before its first step"
        return Grouping(**self.grouping)

    def arrays_of(self, scored: Mapping[str, Tensor]) -> dict[str, Array]:
        """Decode what the task's step returns, under the keys of a `Prediction`."""
        decoded = self.decode(scored["logits"].detach()) | {OFFSETS: scored[OFFSETS]}
        return {key: rows.cpu().numpy() for key, rows in decoded.items()}

    def votes(self, points: Array, arrays: Mapping[str, Array]) -> tuple[Array, Array, Array]:
        """Give the rows of the points that vote, their votes, and their `vote_weights`."""
        things, votes = self.thing_numbers, points + arrays[OFFSETS]
        rows = np.flatnonzero(np.isin(arrays["labels"], things) & np.isfinite(votes).all(axis=1))
        probabilities = arrays["probabilities"][rows][:, things]
        return rows, votes[rows], vote_weights(arrays[OFFSETS][rows], probabilities)

    def table_columns(self, prediction: Prediction) -> dict[str, Array]:
        return super().table_columns(prediction) | _instance_field(prediction)

    def point_fields(self, prediction: Prediction) -> dict[str, Array]:
        return super().point_fields(prediction) | _instance_field(prediction)


@register_decoder("offsets")
@dataclass(frozen=True)
class OffsetDecoder(ValueDecoder):
    """Gives the way from each point to its object's centre. `predict` does not write it."""

    def table_columns(self, prediction: Prediction) -> dict[str, Array]:
        return {}


def _instance_field(prediction: Prediction) -> dict[str, Array]:
    numbers = prediction.instances
    return {} if numbers is None else {"instance": numbers.astype(np.uint32)}
