"""One class for each sample."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torchmetrics import Metric

from sparselight.datamodules import Classes, DataError, Target
from sparselight.datamodules.core.targets import CLASS_SETS, IGNORED, LABEL

from ..prediction.decoders import ClassDecoder, mean_of_votes
from ..prediction.heads import Decoders
from .class_sets import ClassesOrSets
from .data_view import DataView
from .own_metrics import Accuracy, IoU, TakesAllRows
from .scores import COMPUTED, Sums
from .supervised import Supervised
from .task import register_task

_SUPPORT = "support:"  # among the sums: each class's rows


class ClassTask(Supervised):
    """What classification and segmentation share. The label -1 counts for nothing.

    The logged `loss` is the plain cross-entropy, so that runs compare whatever they minimise.

    Args:
        label_smoothing: of the cross-entropy that is minimised.
        class_weights: one for each class, or `balanced` for weights that make each class of the
            training data count alike.
        target: the name of the `Classes` to learn, if it is not the samples' `label`.
    """

    default_loss = "cross_entropy"
    per_point: ClassVar[bool] = False

    def __init__(
        self,
        network: nn.Module,
        *,
        label_smoothing: float = 0.0,
        class_weights: Sequence[float] | str | None = None,
        target: str = LABEL,
        **options: Any,
    ) -> None:
        super().__init__(network, **options)
        if not 0 <= label_smoothing < 1:
            raise ValueError(f"label_smoothing must be from 0 to below 1, got {label_smoothing}")
        if isinstance(class_weights, str) and class_weights != "balanced":
            raise ValueError(f"class_weights must be a list or balanced, got {class_weights!r}")
        self.label_smoothing, self._target_name = label_smoothing, target
        self._awaits_balance = isinstance(class_weights, str)
        self.class_weights: Tensor | None
        self.register_buffer("class_weights", None, persistent=False)
        self._use_weights(None if isinstance(class_weights, str) else class_weights)
        if self.classes:
            self.output_decoder = ClassDecoder(self.classes, self.per_point)

    @classmethod
    def output_names(cls, data: DataView, arguments: Mapping[str, Any]) -> list[str] | None:
        return list(arguments.get("classes") or ()) or data.classes

    def own_metrics(self, classes: int) -> dict[str, Metric]:
        """The torchmetrics that the task always logs.

        Args:
            classes: their number, at least 2.
        """
        return {"accuracy": Accuracy()}

    def adapt_to(self, data: DataView) -> None:
        classes = self.classes or data.classes
        if classes and self.output_decoder is None:
            self.output_decoder = ClassDecoder(classes, self.per_point)
        if classes and self._awaits_balance:
            counts = np.zeros(len(classes))
            for targets in data.targets("train"):
                labels = self.target_in(targets).values
                np.add.at(counts, labels[(labels >= 0) & (labels < len(counts))], 1)
            # A class that training lacks gets the weight 0.
            share = counts.sum() / max(np.count_nonzero(counts), 1)
            weights = np.where(counts > 0, share / counts.clip(1), 0)
            self._use_weights(weights.tolist() if counts.any() else None)
            self._awaits_balance = False

    def target_in(self, targets: Mapping[str, Target]) -> Target:
        target = targets.get(self._target_name)
        if not isinstance(target, Classes):
            raise ValueError(
                f"the data has no classes named {self._target_name}; for real values, use "
                "task=regression"
            )
        if target.per_point and not self.per_point:
            raise ValueError("the data has a label for each point; use task=segmentation")
        if self.per_point and not target.per_point:
            raise ValueError("the data has one label for each sample; use task=classification")
        if self._target_name == LABEL and CLASS_SETS in targets:
            return ClassesOrSets(target.values, target.per_point, targets[CLASS_SETS].values)
        return target

    def score_outputs(self, outputs: Tensor, target: Target, sums: Sums) -> dict[str, Tensor]:
        logits, targets, classes = mean_of_votes([outputs]), target.values, outputs.shape[1]
        if self._awaits_balance:
            raise ValueError("class_weights=balanced needs a datamodule that has classes")
        if self.classes is not None and len(self.classes) != classes:
            raise ValueError(f"there are {len(self.classes)} classes, but {classes} logits")
        merged, labels = (
            target.merged(logits) if isinstance(target, ClassesOrSets) else (logits, targets)
        )
        try:
            plain = functional.cross_entropy(
                merged.detach(), labels, ignore_index=IGNORED, reduction="sum"
            )
        except IndexError as error:
            last = classes - 1
            raise DataError(f"labels must be from 0 to {last}, or -1 for none: {error}") from error
        count = (labels != IGNORED).sum()
        sums.add(count=count, loss=plain)
        self._measure(logits.detach(), target, sums)
        loss = self.objective(merged, labels, sums)
        sets = {"class_sets": target.sets} if isinstance(target, ClassesOrSets) else {}
        return {"loss": loss, "logits": logits, "targets": targets, **sets}

    def decoders(self) -> Decoders:
        unnamed = ClassDecoder(per_point=self.per_point)
        return replace(super().decoders(), main=self.output_decoder or unnamed)

    def settings(self) -> dict[str, Any]:
        own = {"label_smoothing": self.label_smoothing, "class_weights": self._weights}
        target: dict[str, Any] = {}
        if self._target_name != LABEL:  # whose classes are not the data's
            target = {"target": self._target_name, "classes": self.classes}
        return super().settings() | own | target

    def scores(self, totals: dict[str, Tensor]) -> dict[str, Tensor]:
        # A class that no target has gets no result, and so is in no mean.
        if (support := totals.pop(_SUPPORT, None)) is not None:
            for name, result in totals.items():
                if name.startswith(COMPUTED) and getattr(result, "shape", None) == support.shape:
                    totals[name] = result.where(support > 0, torch.nan)
        return super().scores(totals)

    def _measure(self, logits: Tensor, target: Target, sums: Sums) -> None:
        decoder, targets = self.output_decoder or ClassDecoder(), target.values
        probabilities = None
        # Another decoder may rank the classes in another way, and torchmetrics needs two.
        if type(decoder) is not ClassDecoder or logits.shape[1] == 1:
            probabilities = decoder.decode(logits)["probabilities"]
            logits = probabilities = functional.pad(probabilities, (0, int(logits.shape[1] == 1)))
        classes = logits.shape[1]
        if sums.metrics is None:
            own = self.own_metrics(classes)
            sums.metrics = self.make_metrics(own, task="multiclass", num_classes=classes)
        counted = None
        for name, metric in sums.metrics.items():
            if isinstance(metric, TakesAllRows):
                sums.measure(name, logits, targets)
                if isinstance(target, ClassesOrSets) and isinstance(metric, Accuracy | IoU):
                    metric.update_with_sets(logits[target.set_rows], target.sets[target.set_rows])
                continue
            if counted is None:  # finding the rows waits for the GPU, so the metrics share them
                counted = (targets != IGNORED).nonzero()[:, 0]
                support = targets.new_zeros(classes)
                support.index_add_(0, targets[counted], torch.ones_like(counted))
                sums.add(**{_SUPPORT: support})
            if probabilities is None:
                probabilities = decoder.decode(logits)["probabilities"]
            predictions = _predictions_for(name, metric, logits, probabilities)
            sums.measure(name, predictions[counted], targets[counted])

    def _use_weights(self, given: Sequence[float] | None) -> None:
        weights = None if given is None else [float(weight) for weight in given]
        if weights is not None and not all(weight >= 0 for weight in weights):
            raise ValueError(f"class_weights cannot be negative, got {weights}")
        if weights is not None and not any(weights):
            raise ValueError("class_weights are all 0, which leaves nothing to learn")
        self._weights = weights
        self.class_weights = None if weights is None else torch.tensor(weights)
        self.make_losses(class_weights=weights, label_smoothing=self.label_smoothing)


@register_task("classification")
class Classification(ClassTask):
    """Learns a class for each sample, from a network that gives `[batch, classes]` logits.

    Batches are `(inputs, targets)`. `inputs` may be a list of differently augmented copies, which
    vote with their mean logits. Logs `loss`, `accuracy` and `top5_accuracy`, and the accuracy after
    each vote.

    >>> task = Classification(nn.Identity(), loss=[{"type": "focal", "gamma": 1.0}])
    >>> task.step((torch.zeros(1, 2), torch.tensor([0])), Sums())["loss"]
    tensor(0.3466)
    """

    headline = ("loss", "accuracy")

    def own_metrics(self, classes: int) -> dict[str, Metric]:
        return super().own_metrics(classes) | {"top5_accuracy": Accuracy(top_k=min(5, classes))}

    def score_votes(self, votes: Sequence[Tensor], target: Target, sums: Sums) -> dict[str, Tensor]:
        for count in range(1, len(votes)):
            right = mean_of_votes(votes[:count]).argmax(1) == target.values
            sums.add(**{f"accuracy_after_vote/{count}": right.sum()})
        return super().score_votes(votes, target, sums)


def _predictions_for(name: str, metric: Metric, logits: Tensor, probabilities: Tensor) -> Tensor:
    """What a user's metric takes in place of the logits."""
    if type(metric).__name__.startswith("Binary"):
        if logits.shape[1] != 2:
            raise ValueError(f"task.metrics.{name} is for two classes, not {logits.shape[1]}")
        return probabilities[:, 1]
    if (
        type(metric).__module__.startswith("torchmetrics.")
        and (getattr(metric, "top_k", 0) or 0) > 1
    ):
        # It reads only the order, which probabilities lose and `topk` leaves open for ties.
        places = logits.argsort(dim=1, descending=True, stable=True).argsort(dim=1)
        return 1 / (places + 1)
    return probabilities
