"""Counters, compare mode and timers during a run."""

from collections import Counter
from contextlib import ExitStack
from typing import Any

from pytorch_lightning import LightningModule, Trainer

from ..profiling import compare_backends, count_costs, time_layers
from ..profiling.costs import Costs
from ..profiling.timers import Timings
from ..utils.lightning_bases import Callback
from .reporting import inputs_of, split_of


class Inspection(Callback):
    """Looks inside every batch.

    Args:
        counters: log `multiply_adds` and `hidden_states` per sample, for each split.
        compare: stop at the first operator that disagrees with its reference.
        timers: print each layer's and operator's time over the training batches.
    """

    def __init__(self, counters: bool = False, compare: bool = False, timers: bool = False) -> None:
        self.counters, self.compare, self.timers = counters, compare, timers
        self._contexts = ExitStack()
        self._costs: Costs | None = None
        self._totals: dict[str, Counter[str]] = {s: Counter() for s in ("train", "val", "test")}
        self._timings = Timings()

    def on_train_batch_start(self, *_: Any, **__: Any) -> None:
        self._begin()
        if self.timers:
            self._contexts.enter_context(time_layers(self._timings))

    def on_validation_batch_start(self, *_: Any, **__: Any) -> None:
        self._begin()

    on_test_batch_start = on_validation_batch_start

    def on_train_batch_end(
        self,
        trainer: Trainer,
        pl_module: LightningModule,
        outputs: Any,
        batch: Any,
        *_: Any,
        **__: Any,
    ) -> None:
        self._contexts.close()
        if self._costs is not None:
            self._totals[split_of(trainer)].update(
                samples=_samples(batch),
                multiply_adds=self._costs.multiply_adds,
                hidden_states=self._costs.hidden_states,
            )

    on_validation_batch_end = on_test_batch_end = on_train_batch_end

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        totals = self._totals[split_of(trainer)]
        if samples := totals.pop("samples", 0):
            for name in list(totals):
                pl_module.log(
                    f"{split_of(trainer)}/{name}", totals.pop(name) / samples, sync_dist=True
                )

    on_validation_epoch_end = on_test_epoch_end = on_train_epoch_end

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.timers and trainer.is_global_zero:
            print(f"\n{self._timings}")

    def on_exception(self, *_: Any) -> None:
        self._contexts.close()

    def _begin(self) -> None:
        if self.compare:
            self._contexts.enter_context(compare_backends())
        if self.counters:
            self._costs = self._contexts.enter_context(count_costs())


def _samples(batch: Any) -> int:
    inputs: Any = inputs_of(batch)
    return int(inputs.batch_size if hasattr(inputs, "batch_size") else len(inputs))
