"""The base of tasks that learn a target: one step, a weighted list of losses, and torchmetrics."""

from collections.abc import Mapping
from typing import Any, ClassVar

from torch import Tensor, nn
from torchmetrics import Metric

from sparselight.datamodules import Target, TargetBatch

from ..network.builder import plain_spec
from ..prediction.decoders import mean_of_votes
from ..prediction.outputs import outputs_of_votes
from ..utils.errors import ConfigError
from ..utils.signatures import AsWritten
from .losses import WeightedLosses
from .metrics import make_metric, named_entries
from .scores import Sums
from .task import Task

_TERM, _TERM_COUNT = "term:", "term count:"  # among the sums


class Supervised(Task):
    """A subclass says which target it learns (`target_in`), and scores outputs (`score_outputs`).

    The step runs the network on each vote, takes a row for each sample or point, and averages the
    votes. What is minimised is logged as `objective`, and its terms as `objective/NAME`.

    Args:
        network: gives `[samples, width]`, or for targets at points a row at each input site.
        arguments, options: those of `Task`.
        loss: a weighted list, such as `["cross_entropy", {"type": "lovasz", "weight": 0.5}]`. By
            default the class's `default_loss`.
        metrics: more torchmetrics by name, such as `{"f1": {"type": "F1Score"}}`, or a list.

    Attributes:
        per_point: whether batches that are plain tuples have a target for each point.
    """

    default_loss: ClassVar[Any] = None
    per_point = False

    def __init__(
        self,
        network: nn.Module,
        *arguments: Any,
        loss: AsWritten = None,
        metrics: AsWritten = None,
        **options: Any,
    ) -> None:
        super().__init__(network, *arguments, **options)
        self._loss_spec, self._metric_specs = plain_spec(loss), named_entries(metrics)
        self.make_losses()

    # What a subclass defines.

    def target_in(self, targets: Mapping[str, Target]) -> Target:
        """The target to learn. It raises a `ValueError` that says what is lacking, if it is.

        Args:
            targets: of a batch, as tensors or as NumPy rows.
        """
        raise NotImplementedError

    def score_outputs(self, outputs: Tensor, target: Target, sums: Sums) -> dict[str, Tensor]:
        """Add `count`, `loss` and any metrics to `sums`, and return the `loss` from `objective`.

        Args:
            outputs: `[rows, width]`.
            target: from `target_in`, with as many rows.
            sums: the split's.
        """
        raise NotImplementedError

    # What a subclass may call.

    def make_losses(self, **offered: Any) -> None:
        """Build `loss_terms` from the `loss` argument.

        Args:
            offered: arguments for the losses whose constructors name them.
        """
        spec = self.default_loss if self._loss_spec is None else self._loss_spec
        self.loss_terms = WeightedLosses(spec, **offered)

    def objective(self, outputs: Tensor, targets: Tensor, sums: Sums) -> Tensor:
        """The weighted sum of the losses, to minimise. It is added to `sums` too.

        Args:
            outputs: `[rows, width]`.
            targets: `[rows]` classes with -1 for none, or `[rows, k]` values with NaN.
            sums: the split's.
        """
        return self._objective_from(self.loss_terms.totals(outputs, targets), sums)

    def make_metrics(self, own: Mapping[str, Metric], **offered: Any) -> dict[str, Metric]:
        """New metrics for `sums.metrics`: the task's own, and those of the `metrics` argument.

        Args:
            own: those that the task always logs.
            offered: arguments for the others, if their constructors name them.
        """
        if taken := self._metric_specs.keys() & {*own, *self.headline, "objective"}:
            raise ConfigError(
                f"task.metrics: the task logs {min(taken)} itself; choose another name"
            )
        specs = self._metric_specs.items()
        return {**own, **{name: make_metric(name, spec, **offered) for name, spec in specs}}

    def outputs_for(self, batch: Any) -> tuple[list[Tensor], Target]:
        """The `[rows, width]` outputs of each vote, and the target.

        Args:
            batch: of any form.
        """
        inputs, targets, inverse = TargetBatch.of(batch, self.per_point)
        target = self.target_in(targets)
        votes = outputs_of_votes(self, inputs, inverse, target.per_point)
        if votes[0].dim() != 2 or len(votes[0]) != len(target.values):
            raise ValueError(
                f"the task needs outputs of shape [{len(target.values)}, width], but the network "
                f"gave {list(votes[0].shape)}; choose one that ends with a global pool, such as "
                "network=vgg"
            )
        return votes, target

    # What it does as a `Task`.

    def step(self, batch: Any, sums: Sums) -> dict[str, Tensor]:
        votes, target = self.outputs_for(batch)
        return self.score_outputs(mean_of_votes(votes), target, sums)

    def learns_from(self, targets: Mapping[str, Target]) -> bool:
        return bool(self.target_in(targets).known().any())

    def settings(self) -> dict[str, Any]:
        own = {"loss": self._loss_spec, "metrics": self._metric_specs or None}
        return super().settings() | {key: spec for key, spec in own.items() if spec is not None}

    def scores(self, totals: dict[str, Tensor]) -> dict[str, Tensor]:
        terms = self.loss_terms
        if _TERM + terms.names[0] not in totals:  # a subclass's step need not call `objective`
            return super().scores(totals)
        means = [totals.pop(_TERM + name) / totals.pop(_TERM_COUNT + name) for name in terms.names]
        weighted = [weight * mean for weight, mean in zip(terms.weights, means, strict=True)]
        scores = super().scores(totals) | {"objective": sum(weighted[1:], weighted[0])}
        if len(means) > 1:
            scores |= {f"objective/{n}": mean for n, mean in zip(terms.names, means, strict=True)}
        return scores

    def _objective_from(self, totals: list[tuple[Tensor, Tensor]], sums: Sums) -> Tensor:
        terms, parts = self.loss_terms, []
        for name, weight, (total, count) in zip(terms.names, terms.weights, totals, strict=True):
            sums.add(**{_TERM + name: total, _TERM_COUNT + name: count})
            mean = self.mean_over_ranks(total, count)
            parts.append(mean if weight == 1 else weight * mean)
        return sum(parts[1:], parts[0])
