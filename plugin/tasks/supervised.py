"""The base of tasks that learn a target: one step, a weighted list of losses, and torchmetrics."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torchmetrics import Metric

from sparselight.datamodules import Target, TargetBatch, Vectors
from sparselight.datamodules.batching.batches import vectors_from_grid
from sparselight.datamodules.core.targets import SOURCE, Sources

from ..models.units import take_units
from ..nn.heads import MAIN
from ..prediction.decoders import mean_of_votes
from ..prediction.heads import Decoders
from ..prediction.outputs import Views, by_head
from ..utils.containers import plain_spec
from ..utils.errors import ConfigError
from ..utils.signatures import AsWritten, accepted
from .data_view import DataView
from .heads import head_entries
from .losses import WeightedLosses
from .metrics import make_metric, named_entries
from .registry import TASKS
from .scores import Sums, pop_head
from .task import Task

_TERM, _TERM_COUNT = "term:", "term count:"  # among the sums


class Supervised(Task):
    """A subclass says which target it learns (`target_in`), and scores outputs (`score_outputs`).

    The step runs the network on each vote, takes a row for each sample or point, and averages the
    votes. What is minimised is logged as `objective`, and its terms as `objective/NAME`.

    Args:
        network: gives `[samples, width]`, or for targets at points a row at each input site.
        loss: a weighted list, such as `["cross_entropy", {"type": "lovasz", "weight": 0.5}]`. By
            default the class's `default_loss`.
        metrics: more torchmetrics by name, such as `{"f1": {"type": "F1Score"}}`, or a list.
        heads: further outputs of the network to learn. Each name has the name of the task that
            scores it, or that as `type` with a `weight` and the task's arguments, such as
            `{"height": {"type": "regression", "weight": 0.5}}`. By default the class's
            `default_heads`. Their scores are logged as `HEAD/SCORE`.
        head: which of the network's named outputs is the task's own. By default the one that
            `heads` leaves.
        options: those of `Task`.

    Attributes:
        loaded_scale: the saved decoder of real values, if the network came from `load_model`.
    """

    default_loss: ClassVar[Any] = None
    default_heads: ClassVar[Mapping[str, Any]] = {}

    def __init__(
        self,
        network: nn.Module,
        *,
        loss: AsWritten = None,
        metrics: AsWritten = None,
        heads: AsWritten = None,
        head: str | None = None,
        **options: Any,
    ) -> None:
        # `load_model` adds a layer for the units, whose place the decoders take here.
        units = take_units(network)
        super().__init__(network, **options)
        self._loss_spec, self._metric_specs = plain_spec(loss), named_entries(metrics)
        self.make_losses()
        self.head, self.loaded_scale = head, units.get(MAIN)
        self._head_weights: dict[str, float] = {}
        for name, entry in head_entries(self.default_heads if heads is None else heads).items():
            arguments = accepted(entry.task, classes=self.classes) | entry.arguments
            self.heads[name] = entry.task(nn.Identity(), **arguments)
            self.heads[name].loaded_scale, self._head_weights[name] = units.get(name), entry.weight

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

    def score_votes(self, votes: Sequence[Tensor], target: Target, sums: Sums) -> dict[str, Tensor]:
        """Score the outputs of all votes. By default, `score_outputs` gets their mean.

        Args:
            votes: `[rows, width]` for each.
            target, sums: as for `score_outputs`.
        """
        return self.score_outputs(mean_of_votes(votes), target, sums)

    def check_targets(self, targets: Mapping[str, Target]) -> None:
        """Refuse targets that do not fit, or settle what depends on them, before each step.

        Args:
            targets: of the batch.
        """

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
        terms, parts = self.loss_terms, []
        totals = terms.totals(outputs, targets)
        for name, weight, (total, count) in zip(terms.names, terms.weights, totals, strict=True):
            sums.add(**{_TERM + name: total, _TERM_COUNT + name: count})
            mean = self.mean_over_ranks(total, count)
            parts.append(mean if weight == 1 else weight * mean)
        return sum(parts[1:], parts[0])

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

    # What it does as a `Task`.

    @classmethod
    def head_outputs(cls, data: DataView, arguments: Mapping[str, Any]) -> dict[str, list[str]]:
        spec = cls.default_heads if arguments.get("heads") is None else arguments["heads"]
        entries = head_entries(spec).items()
        return {name: own.task.output_names(data, own.arguments) or [] for name, own in entries}

    def step(self, batch: Any, sums: Sums) -> dict[str, Tensor]:
        inputs, targets, inverse = TargetBatch.of(batch)
        views = Views(inputs, inverse, vectors_from_grid(targets))
        votes = [by_head(self(x), self.heads, self.head) for x in views.inputs]
        parts = [sums, *map(sums.of_source, self._scored_sources(targets))]
        scored = self._score_head([vote[MAIN] for vote in votes], views, targets, *parts)
        for name, task in self.heads.items():
            of_head = [part.of_head(name) for part in parts]
            own = task._score_head([vote[name] for vote in votes], views, targets, *of_head)
            scored["loss"] = scored["loss"] + self._head_weights[name] * own.pop("loss")
            scored |= {f"{name}/{key}": rows for key, rows in own.items()}
        return scored

    def learns_from(self, targets: Mapping[str, Target]) -> bool:
        return bool(self.target_in(targets).known().any())

    def loss_parameters(self) -> list[nn.Parameter]:
        return [*self.loss_terms.parameters(), *super().loss_parameters()]

    def decoders(self) -> Decoders:
        return replace(super().decoders(), main_name=self.head)

    def settings(self) -> dict[str, Any]:
        heads = {
            name: {"type": TASKS.name_of(type(task)), "weight": self._head_weights[name]}
            | task.settings()
            for name, task in self.heads.items()
        }
        own = {"loss": self._loss_spec, "metrics": self._metric_specs or None, "head": self.head}
        own["heads"] = heads if heads or self.default_heads else None
        return super().settings() | {key: spec for key, spec in own.items() if spec is not None}

    def scores(self, totals: dict[str, Tensor]) -> dict[str, Tensor]:
        of_heads = {name: task.scores(pop_head(totals, name)) for name, task in self.heads.items()}
        objective = self._pop_objective(totals)
        scores = super().scores(totals) | objective
        for name, own in of_heads.items():
            scores |= {f"{name}/{key}": value for key, value in own.items()}
            if objective and "objective" in own:
                # A split may lack this head's target, and is then judged by the others.
                share = self._head_weights[name] * own["objective"].nan_to_num(0, torch.inf)
                scores["objective"] = scores["objective"] + share
        return scores

    def _scored_sources(self, targets: Mapping[str, Target]) -> Sequence[str]:
        """Name the sources of a mix. Random crops would say little about each."""
        sources = targets.get(SOURCE)
        names = sources.names if isinstance(sources, Sources) and not self.training else ()
        if taken := set(names) & set(self.heads):
            raise ConfigError(f"{min(taken)} is the name of a source and of a head; change one")
        return names

    def _score_head(
        self,
        outputs: Sequence[Any],
        views: Views,
        targets: Mapping[str, Target],
        sums: Sums,
        *of_sources: Sums,
    ) -> dict[str, Tensor]:
        """Score what one head gave for each vote, and then each source's rows by themselves."""
        self.check_targets(targets)
        if self.output_decoder is not None and self.output_decoder.has_vectors:
            targets = {name: _in_data_axes(own, views) for name, own in targets.items()}
        target = self.target_in(targets)
        votes = views.rows(outputs, target.per_point, self.output_decoder)
        if votes[0].dim() != 2 or len(votes[0]) != len(target.values):
            raise ValueError(
                f"the task needs outputs of shape [{len(target.values)}, width], but the network "
                f"gave {list(votes[0].shape)}; choose one that ends with a global pool, such as "
                "network=vgg"
            )
        if of_sources:
            sources = sources_of_rows(targets, views, target.per_point)
        for number, own in enumerate(of_sources):
            rows = (sources == number).nonzero()[:, 0]
            part = (
                target.select(rows)
                if target.per_point
                else replace(target, values=target.values[rows])
            )
            self.score_votes([vote[rows] for vote in votes], part, own)
        return self.score_votes(votes, target, sums)

    def _pop_objective(self, totals: dict[str, Tensor]) -> dict[str, Tensor]:
        """Take the losses' totals out, and give what was minimised with its terms."""
        terms = self.loss_terms
        if _TERM + terms.names[0] not in totals:  # a subclass's step need not call `objective`
            return {}
        means = [totals.pop(_TERM + name) / totals.pop(_TERM_COUNT + name) for name in terms.names]
        weighted = [weight * mean for weight, mean in zip(terms.weights, means, strict=True)]
        scores = {"objective": sum(weighted[1:], weighted[0])}
        if len(means) > 1:
            scores |= {f"objective/{n}": mean for n, mean in zip(terms.names, means, strict=True)}
        return scores


def sources_of_rows(targets: Mapping[str, Target], views: Views, per_point: bool) -> Tensor:
    """Give the number of each point's or each sample's source, in a batch of a mix."""
    sources: Tensor = targets[SOURCE].values
    return sources[views.samples_of_points()] if per_point else sources


def _in_data_axes(target: Target, views: Views) -> Target:
    if not isinstance(target, Vectors):
        return target
    return replace(target, values=views.to_data_axes(target.values, target.per_point))
