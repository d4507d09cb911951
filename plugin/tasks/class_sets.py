"""Learning from labels that stand for several classes, such as "not ground"."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from sparselight.datamodules import Classes

_NEGLIGIBLE = 20.0  # a logit so far below another adds nothing to a softmax in float32


def count_ruled_out(predicted: Tensor, sets: Tensor) -> Tensor:
    """Count each class's predictions in rows that have a set without that class."""
    is_wrong = sets.any(1) & ~sets.gather(1, predicted[:, None])[:, 0]
    return predicted.new_zeros(sets.shape[1]).index_add_(0, predicted, is_wrong.long())


@dataclass(frozen=True)
class ClassesOrSets(Classes):
    """Labels, with `[rows, classes]` marks of the classes that the rows without one may be."""

    sets: Any = None

    @cached_property
    def set_rows(self) -> Tensor:
        """The rows that have a set. Finding them waits for a GPU."""
        rows: Tensor = self.sets.any(1).nonzero()[:, 0]
        return rows

    def known(self) -> Any:
        return super().known() | self.sets.any(1)

    def select(self, rows: Any) -> "ClassesOrSets":
        return replace(self, values=self.values[rows], sets=self.sets[rows])

    def merged(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        """Give logits and labels with which any loss rewards a set's summed probability.

        The likeliest class of a row's set becomes its label, and gets the others' probability.
        """
        if self.sets.shape != logits.shape:
            raise ValueError(
                f"there are {self.sets.shape[1]} classes, but {logits.shape[1]} logits"
            )
        rows = self.set_rows
        own, sets = logits[rows], self.sets[rows]
        inside = own.where(sets, -torch.inf)
        likeliest = inside.argmax(1)
        shortfalls = torch.full_like(own, _NEGLIGIBLE).scatter_(1, likeliest[:, None], 0)
        merged = torch.where(sets, inside.logsumexp(1, keepdim=True) - shortfalls, own)
        return logits.index_copy(0, rows, merged.to(logits)), self.values.index_copy(
            0, rows, likeliest
        )
