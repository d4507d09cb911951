"""A split's scores while an epoch runs: sums that are divided at its end, and torchmetrics."""

import warnings
from collections.abc import Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor, distributed
from torchmetrics import Metric

from .own_metrics import TakesAllRows

# Among the totals, marks a metric's result, which is not to be divided by the count.
COMPUTED = "computed:"
HEAD = "head:"  # before the name of a further head, and then the names of its own totals
_SOURCE = "source:"  # the same for a source of a mix
_ROWS = "rows:"


class Sums:
    """What a task's steps add up. Every rank must add the same names.

    Attributes:
        metrics: the split's torchmetrics, once the task has made them. They are no modules of the
            task, so neither a checkpoint nor a change of precision touches them.

    >>> sums = Sums()
    >>> sums.add(count=torch.tensor(2), loss=torch.tensor(3.0))
    >>> sums.add(count=torch.tensor(1), loss=torch.tensor(1.5))
    >>> totals = sums.pop_totals()
    >>> float(totals["loss"] / totals["count"])
    1.5
    """

    def __init__(self) -> None:
        self._totals: dict[str, Tensor] = {}
        self._parts: dict[str, Sums] = {}  # by the prefix of their totals
        self.metrics: dict[str, Metric] | None = None

    def add(self, **values: Tensor) -> None:
        """Add to named totals. At the epoch's end each is divided by the one named `count`.

        Args:
            values: sums over the batch, not means.
        """
        for name, value in values.items():
            if name in self._totals:
                self._totals[name] = self._totals[name] + value.detach()  # in the total's type
            else:
                wide = torch.float32 if value.is_mps else torch.float64
                self._totals[name] = value.detach().to(wide, copy=True)

    def measure(self, name: str, predictions: Tensor, targets: Tensor) -> None:
        """Update one of the `metrics`.

        Args:
            name: its key.
            predictions, targets: what it takes, for the rows that count. There may be none.
        """
        metric = (self.metrics or {})[name]
        if metric.device != predictions.device:
            metric.to(predictions.device)
        if not isinstance(metric, TakesAllRows):
            self.add(**{_ROWS + name: torch.full((), len(targets), device=targets.device)})
        if len(targets):
            with torch.autocast(predictions.device.type, enabled=False):
                metric.update(predictions.detach(), targets)

    def of_head(self, name: str) -> "Sums":
        """The sums of one of the task's further heads.

        Args:
            name: the head's.
        """
        return self._parts.setdefault(f"{HEAD}{name}:", Sums())

    def of_source(self, name: str) -> "Sums":
        """The sums over the samples of one source of a mix.

        Args:
            name: the source's.
        """
        return self._parts.setdefault(f"{_SOURCE}{name}:", Sums())

    def pop_totals(self) -> dict[str, Tensor]:
        """The totals and the metrics' results over all ranks. The next epoch starts afresh."""
        totals, self._totals = self._totals, {}
        metrics, self.metrics = self.metrics or {}, None
        if distributed.is_available() and distributed.is_initialized():
            for total in totals.values():
                distributed.all_reduce(total)
            for metric in metrics.values():
                _skip_ranks_without_rows(metric)
        for name, metric in metrics.items():
            result = _result(metric, int(totals.pop(_ROWS + name, 0)))
            parts = result.items() if isinstance(result, Mapping) else [("", result)]
            for part, value in parts:
                totals[COMPUTED + (f"{name}/{part}" if part else name)] = value
        for prefix, sums in self._parts.items():
            totals |= {prefix + name: total for name, total in sums.pop_totals().items()}
        return totals


def pop_head(totals: dict[str, Tensor], name: str) -> dict[str, Tensor]:
    """Take the totals of `Sums.of_head(name)` out of those from `pop_totals`."""
    prefix = f"{HEAD}{name}:"
    return {
        key.removeprefix(prefix): totals.pop(key) for key in list(totals) if key.startswith(prefix)
    }


def pop_sources(totals: dict[str, Tensor]) -> dict[str, dict[str, Tensor]]:
    """Take the totals of each `Sums.of_source` out of those from `pop_totals`.

    Each source gets all the names that the whole split has, with NaN for those that it lacks.
    """
    sources: dict[str, dict[str, Tensor]] = {}
    for key in [key for key in totals if key.startswith(_SOURCE)]:
        _, source, name = key.split(":", 2)
        sources.setdefault(source, {})[name] = totals.pop(key)
    for own in sources.values():
        own |= {name: total * torch.nan for name, total in totals.items() if name not in own}
    return sources


def source_scores(
    source: str, own: Mapping[str, Tensor], whole: Mapping[str, Tensor]
) -> dict[str, Tensor]:
    """Name a source's scores `SOURCE/SCORE`, and leave out those that it has nothing for.

    Those are NaN for it alone. A network that has diverged gives NaN for the `whole` split too.
    """
    return {
        f"{source}/{name}": value
        for name, value in own.items()
        if not value.isnan() or whole.get(name, value).isnan()
    }


def _skip_ranks_without_rows(metric: Metric) -> None:
    """Make a user's metric merge only the states of the ranks that updated it.

    For an empty list state torchmetrics sends a tensor of another shape and type than the other
    ranks do, which aborts the process.
    """
    if isinstance(metric, TakesAllRows):
        return
    for part in metric.modules():
        if isinstance(part, Metric) and part.dist_sync_fn is None:
            part.dist_sync_fn = partial(_gather_states, has_rows=part.update_called)


def _gather_states(state: Tensor, group: Any, has_rows: bool) -> list[Tensor]:
    states: list[Tensor | None] = [None] * distributed.get_world_size(group)
    distributed.all_gather_object(states, state.cpu() if has_rows else None, group)
    return [other.to(state.device) for other in states if other is not None] or [state]


def _result(metric: Metric, rows: int) -> Tensor | Mapping[str, Tensor]:
    """With nothing counted it is NaN, and not a perfect 0."""
    nothing = torch.tensor(torch.nan, device=metric.device)
    has_result = rows > 0 or isinstance(metric, TakesAllRows)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*was called before")  # this rank had no rows
            result: Tensor | Mapping[str, Tensor] = metric.compute() if has_result else nothing
    except ValueError:
        if rows > 1:
            raise
        return nothing  # R2 and the like need two rows
    return result
