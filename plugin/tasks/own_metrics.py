"""The metrics that the tasks always log. They give what those of torchmetrics do.

Picking out the rows that have a target would wait for the GPU at every step, as would `bincount`.
So these take every row, and pass over the missing targets by themselves.
"""

import torch
from torch import Tensor
from torchmetrics import MeanAbsoluteError, MeanSquaredError, Metric, R2Score

from sparselight.datamodules.core.targets import IGNORED

from .class_sets import count_ruled_out


class TakesAllRows(Metric):
    """Marks a metric that ignores the label -1 or the value NaN, and is NaN with nothing else."""


def ranks_of(logits: Tensor, targets: Tensor) -> Tensor:
    """For each row, how many classes come before its target. A NaN comes before everything.

    Of equal logits the earlier class comes first, as for `argmax`. Probabilities would not do:
    those of distant logits all round to 0.
    """
    own = logits.gather(1, targets.clamp(min=0)[:, None])
    is_earlier = torch.arange(logits.shape[1], device=logits.device) < targets[:, None]
    return (~torch.where(is_earlier, logits < own, logits <= own)).sum(1)


class Accuracy(TakesAllRows):
    """The share of rows whose class is among the `top_k` with the highest logits."""

    right: Tensor
    rows: Tensor

    def __init__(self, top_k: int = 1) -> None:
        super().__init__()
        self.top_k = top_k
        self.add_state("right", torch.tensor(0), dist_reduce_fx="sum")
        self.add_state("rows", torch.tensor(0), dist_reduce_fx="sum")

    def update(self, logits: Tensor, targets: Tensor) -> None:
        if self.top_k == 1:
            hits = logits.argmax(1) == targets
        else:
            hits = (ranks_of(logits, targets) < self.top_k) & (targets != IGNORED)
        self.right.add_(hits.sum())
        self.rows.add_((targets != IGNORED).sum())

    def update_with_sets(self, logits: Tensor, sets: Tensor) -> None:
        """Count rows that may each be any of the classes that `sets` marks."""
        self.update(logits, logits.where(sets, -torch.inf).argmax(1))

    def compute(self) -> Tensor:
        return self.right.float() / self.rows.float()


class IoU(TakesAllRows):
    """Each class's intersection over union; NaN for one that no target has."""

    counts: Tensor  # a row for the label -1 and one for each class, by the predicted classes
    ruled_out: Tensor

    def __init__(self, classes: int) -> None:
        super().__init__()
        counts = torch.zeros(1 + classes, classes, dtype=torch.int64)
        self.add_state("counts", counts, dist_reduce_fx="sum")
        self.add_state("ruled_out", torch.zeros_like(counts[0]), dist_reduce_fx="sum")

    def update(self, logits: Tensor, targets: Tensor) -> None:
        cells = logits.argmax(1).add_(targets - IGNORED, alpha=self.counts.shape[1])
        self.counts.view(-1).index_add_(0, cells, torch.ones_like(cells))

    def update_with_sets(self, logits: Tensor, sets: Tensor) -> None:
        """Count a prediction outside its row's set against its class. One inside may be either."""
        self.ruled_out.add_(count_ruled_out(logits.argmax(1), sets))

    def compute(self) -> Tensor:
        confusion = self.counts[1:].float()
        overlap, support = confusion.diagonal(), confusion.sum(1)
        union = confusion.sum(0) + self.ruled_out + support - overlap
        return (overlap / union).where(support > 0, torch.nan)


class _SumOverKnown(TakesAllRows):
    """Goes before a regression metric whose states are sums, and their `total` number of rows."""

    total: Tensor

    def update(self, values: Tensor, targets: Tensor) -> None:
        missing = targets.isnan()
        zeroed = (values.masked_fill(missing, 0), targets.masked_fill(missing, 0))
        super().update(*zeroed)  # type: ignore[safe-super]
        self.total.sub_(missing.sum())


class MAE(_SumOverKnown, MeanAbsoluteError):
    """The mean absolute error."""


class RMSE(_SumOverKnown, MeanSquaredError):
    """The root of the mean squared error."""

    def __init__(self) -> None:
        super().__init__(squared=False)


class R2(_SumOverKnown, R2Score):
    """The share of the targets' variance that is explained."""

    def compute(self) -> Tensor:
        return super().compute() if self.total > 1 else torch.tensor(torch.nan, device=self.device)
