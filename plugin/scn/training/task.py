"""Our classification task, with SparseConvNet's schedule, reports and voting."""

import math
import time
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR

from sparselight.datamodules import Classes, Target

from ...tasks import Classification, Sums
from ...tasks.own_metrics import ranks_of
from ..counters import read_counters, zero_counters
from .batches import PassBatch
from .confusion import SoftConfusion
from .resuming import save_checkpoint
from .votes import Votes

__all__ = ["ReportingClassification"]


class ReportingClassification(Classification):
    """Takes `PassBatch`es, and prints each phase's scores instead of logging them.

    Args:
        network: gives `[samples, classes]` logits.
        optimizer: of the network's parameters, with the learning rate of epoch 1.
        first_epoch: the number of the epoch that the trainer starts with, from 1.
        lr_decay: each epoch's rate is `exp(-lr_decay)` times that of the one before.
        is_voting: validation has several passes, and is reported after each.
        saves_checkpoints: write a checkpoint in each epoch.
    """

    def __init__(
        self,
        network: nn.Module,
        optimizer: Optimizer,
        *,
        first_epoch: int,
        lr_decay: float,
        is_voting: bool,
        saves_checkpoints: bool,
    ) -> None:
        def rate_factor(epochs_done: int) -> float:
            return math.exp(-lr_decay * (first_epoch - 1 + epochs_done))

        scheduler = partial(LambdaLR, lr_lambda=rate_factor)
        super().__init__(network, optimizer=lambda _: optimizer, scheduler=scheduler)
        self._optimizer, self._first_epoch = optimizer, first_epoch
        self._is_voting, self._saves_checkpoints = is_voting, saves_checkpoints
        self._start_phase()

    def step(self, batch: PassBatch, sums: Sums) -> dict[str, Tensor]:
        # The one input goes in a list, or `[coords, features]` would be taken for two votes.
        scored = super().step(([batch.input], batch.target), sums)
        self._confusion.add(scored["logits"], batch.target)
        return scored

    def own_metrics(self, classes: int) -> dict[str, Any]:
        return {}  # `score_outputs` counts the errors

    def score_outputs(self, outputs: Tensor, target: Target, sums: Sums) -> dict[str, Tensor]:
        scored = super().score_outputs(outputs, target, sums)
        ranks = ranks_of(outputs.detach(), target.values)
        sums.add(top1_error=(ranks >= 1).sum(), top5_error=(ranks >= 5).sum())
        return scored

    # Lightning's hooks, in the order of an epoch.

    def transfer_batch_to_device(
        self, batch: Any, device: torch.device, dataloader_idx: int
    ) -> Any:
        return batch  # `Passes` has moved it, and its types are the script's affair

    def on_train_epoch_start(self) -> None:
        self.train()

    def on_validation_epoch_start(self) -> None:
        self._report("train:", self.sums["train"])
        self._confusion.write("train")
        self._save_checkpoint()
        zero_counters()
        self._start_phase()

    def validation_step(self, batch: PassBatch, batch_idx: int) -> dict[str, Tensor]:
        if batch.idx is None:
            return self.step(batch, self.sums["val"])
        if batch.pass_number > self._votes.passes + 1:
            self._report_votes()
        logits = self(batch.input)
        self._votes.add(torch.as_tensor(batch.idx), logits, batch.target)
        return {}

    def on_validation_epoch_end(self) -> None:
        if self._is_voting:
            self._report_votes()
            self._confusion.add(self._votes.logits, self._votes.targets)
        else:
            self._report("test: ", self.sums["val"], with_costs=True)
        self._confusion.write("test")

    def on_train_epoch_end(self) -> None:
        self._save_checkpoint()  # again, since validation has drawn random numbers
        self._start_phase()

    @property
    def _epoch(self) -> int:
        return self._first_epoch + self.current_epoch

    def _start_phase(self) -> None:
        self._confusion, self._votes = SoftConfusion(), Votes()
        self._started = time.perf_counter()

    def _save_checkpoint(self) -> None:
        if self._saves_checkpoints:
            save_checkpoint(self.network, self._optimizer, self._epoch)

    def _report_votes(self) -> None:
        votes, sums = self._votes, Sums()
        votes.end_pass()
        self.score_outputs(votes.logits / votes.passes, Classes(votes.targets), sums)
        self._report(f"test rep  {votes.passes} :", sums, with_costs=True)

    def _report(self, label: str, sums: Sums, with_costs: bool = False) -> None:
        totals = sums.pop_totals()
        samples = float(totals["count"])
        scores = {name: float(score) for name, score in self.scores(totals).items()}
        line = (
            f"{self._epoch} {label} top1={scores['top1_error']:.2%} top5={scores['top5_error']:.2%}"
            f" nll:{scores['loss']:.2f} time:{time.perf_counter() - self._started:.1f}s"
        )
        if with_costs:
            multiply_adds, hidden_states = read_counters()
            line += f" {multiply_adds / samples:.3e} MultiplyAdds/sample"
            line += f" {hidden_states / samples:.3e} HiddenStates/sample"
        print(line)
