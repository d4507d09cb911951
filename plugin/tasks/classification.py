"""One class for each sample."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from sparselight.datamodules import DataError

from .scores import Sums
from .task import IGNORED, Task


class Supervised(Task):
    """Cross-entropy that passes over the label -1.

    `class_weights` and `label_smoothing` shape what is minimised, which is logged as `objective`.
    The logged `loss` is the plain one, so that runs which differ in them compare.
    """

    def __init__(
        self,
        network: nn.Module,
        *arguments: Any,
        label_smoothing: float = 0.0,
        class_weights: Sequence[float] | None = None,
        **options: Any,
    ) -> None:
        super().__init__(network, *arguments, **options)
        if not 0 <= label_smoothing < 1:
            raise ValueError(f"label_smoothing must be from 0 to below 1, got {label_smoothing}")
        weights = None if class_weights is None else torch.tensor(list(class_weights)).float()
        if weights is not None and not (weights >= 0).all():
            raise ValueError(f"class_weights cannot be negative, got {list(class_weights or ())}")
        if weights is not None and not weights.any():
            raise ValueError("class_weights are all 0, which leaves nothing to learn")
        self.label_smoothing = label_smoothing
        self._given_weights = None if class_weights is None else list(map(float, class_weights))
        self.class_weights: Tensor | None
        self.register_buffer("class_weights", weights, persistent=False)

    def settings(self) -> dict[str, Any]:
        return {"label_smoothing": self.label_smoothing, "class_weights": self._given_weights}

    def scores(self, totals: dict[str, Tensor]) -> dict[str, Tensor]:
        if "objective_count" not in totals:  # a subclass's step need not use `cross_entropy`
            return super().scores(totals)
        # With class weights, the mean is over the weights and not over the samples.
        objective = totals.pop("objective") / totals.pop("objective_count")
        return super().scores(totals) | {"objective": objective}

    def cross_entropy(self, logits: Tensor, targets: Tensor, sums: Sums) -> dict[str, Tensor]:
        logits, weights = (
            logits if logits.dtype == torch.float64 else logits.float(),
            self.class_weights,
        )
        for what, count in (("class_weights", weights), ("classes", self.classes)):
            if count is not None and len(count) != logits.shape[1]:
                raise ValueError(f"there are {len(count)} {what}, but {logits.shape[1]} logits")
        counted = targets != IGNORED
        options: dict[str, Any] = {"ignore_index": IGNORED, "reduction": "sum"}
        try:
            total, count = functional.cross_entropy(logits, targets, **options), counted.sum()
        except IndexError as error:
            last = logits.shape[1] - 1
            raise DataError(f"labels must be from 0 to {last}, or -1 for none: {error}") from error
        sums.add(count=count, loss=total, accuracy=(logits.argmax(1) == targets).sum())
        if self.label_smoothing or weights is not None:
            options |= {"weight": weights, "label_smoothing": self.label_smoothing}
            total = functional.cross_entropy(logits, targets, **options)
            count = count if weights is None else (weights[targets] * counted).sum()
        sums.add(objective=total, objective_count=count)
        return {"loss": self.mean_over_ranks(total, count), "logits": logits, "targets": targets}


class Classification(Supervised):
    """Batches are `(inputs, targets)`, and the network gives `[batch, classes]` logits.

    `inputs` may be a list of differently augmented copies, which vote with their mean logits.
    Logs `loss`, `accuracy` and `top5_accuracy`, and the accuracy after each vote.
    """

    name = "classification"

    def step(self, batch: Any, sums: Sums) -> dict[str, Tensor]:
        if len(batch) != 2:
            raise ValueError("the data has a label for each point; use task=segmentation")
        inputs, targets = batch
        votes = [
            self._logits(copy, targets)
            for copy in (inputs if isinstance(inputs, list) else [inputs])
        ]
        logits = votes[0] if len(votes) == 1 else torch.stack(votes).mean(0)
        result = self.cross_entropy(logits, targets, sums)
        best = logits.topk(min(5, logits.shape[1]), dim=1).indices
        hits = (best == targets[:, None]).any(1) | (logits.argmax(1) == targets)
        sums.add(top5_accuracy=hits.sum())
        for count in range(1, len(votes)):
            right = torch.stack(votes[:count]).sum(0).argmax(1) == targets
            sums.add(**{f"accuracy_after_vote/{count}": right.sum()})
        return result

    def _logits(self, inputs: Any, targets: Tensor) -> Tensor:
        logits = self(inputs)
        if not isinstance(logits, Tensor) or logits.shape[:-1] != targets.shape:
            got = list(logits.shape) if isinstance(logits, Tensor) else "a row for each site"
            raise ValueError(
                f"classification needs logits of shape [{len(targets)}, classes], but the network "
                f"gave {got}; choose one that ends with a global pool, such as network=vgg"
            )
        return logits
