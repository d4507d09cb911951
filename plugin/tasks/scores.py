"""Metrics that are summed over an epoch, and over ranks, before they are divided."""

import torch
from torch import Tensor
from torchmetrics import Metric

IGNORED = -1


class ClassScores(Metric):
    """Mean loss, and top-1 and top-5 accuracy, over the targets that are not ignored."""

    full_state_update = False
    hits: Tensor
    loss: Tensor

    def __init__(self) -> None:
        super().__init__()
        # Targets seen, then those ranked first, then those ranked among the first five.
        self.add_state("hits", torch.zeros(3, dtype=torch.int64), dist_reduce_fx="sum")
        self.add_state("loss", torch.zeros(()), dist_reduce_fx="sum")

    def update(self, logits: Tensor, targets: Tensor, mean_loss: Tensor) -> None:
        counted = targets != IGNORED
        best = logits.topk(min(5, logits.shape[1]), dim=1).indices
        first = logits.argmax(1) == targets
        hits = torch.stack([counted, first, first | (best == targets[:, None]).any(1)]).sum(1)
        self.hits += hits
        self.loss += mean_loss.float() * hits[0]

    def compute(self) -> dict[str, Tensor]:
        count = self.hits[0].clamp(min=1)
        return {
            "loss": self.loss / count,
            "accuracy": self.hits[1] / count,
            "top5_accuracy": self.hits[2] / count,
        }
