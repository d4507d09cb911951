"""One class for each sample."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from .scores import IGNORED, ClassScores
from .task import Task

STAGES = ("train", "val", "test")


class Classification(Task):
    """Cross-entropy on a network's `[batch, classes]` logits. Batches are `(inputs, targets)`.

    Logs `loss`, `accuracy` and `top5_accuracy` under `train/`, `val/` and `test/`.
    """

    def __init__(
        self,
        network: nn.Module,
        optimizer: Callable[..., torch.optim.Optimizer] = torch.optim.AdamW,
        scheduler: Callable[..., Any] | None = None,
        *,
        label_smoothing: float = 0.0,
    ) -> None:
        super().__init__(network, optimizer, scheduler)
        if not 0 <= label_smoothing < 1:
            raise ValueError(f"label_smoothing must be from 0 to below 1, got {label_smoothing}")
        self.label_smoothing = label_smoothing
        self.scores = nn.ModuleList(ClassScores() for _ in STAGES)

    def training_step(self, batch: Any, batch_idx: int) -> Tensor:
        loss = self._step(batch, "train")["loss"]
        self.log("train/batch_loss", loss, batch_size=1)
        return loss

    def validation_step(self, batch: Any, batch_idx: int) -> dict[str, Tensor]:
        return self._step(batch, "val")

    def test_step(self, batch: Any, batch_idx: int) -> dict[str, Tensor]:
        return self._step(batch, "test")

    def on_train_epoch_end(self) -> None:
        self._log_scores("train")

    def on_validation_epoch_end(self) -> None:
        self._log_scores("val")

    def on_test_epoch_end(self) -> None:
        self._log_scores("test")

    def _step(self, batch: Any, stage: str) -> dict[str, Tensor]:
        inputs, targets = batch
        logits = self(inputs)
        if not isinstance(logits, Tensor) or logits.shape[:-1] != targets.shape:
            got = list(logits.shape) if isinstance(logits, Tensor) else f"a {type(logits).__name__}"
            raise ValueError(
                f"classification needs logits of shape [{len(targets)}, classes], but the network "
                f"gave {got}; end it with global_avg_pool and linear"
            )
        smoothing = self.label_smoothing if stage == "train" else 0.0
        total = functional.cross_entropy(
            logits, targets, ignore_index=IGNORED, reduction="sum", label_smoothing=smoothing
        )
        loss = total / (targets != IGNORED).sum().clamp(min=1)
        self._scores(stage).update(logits.detach(), targets, loss.detach())
        return {"loss": loss, "logits": logits, "targets": targets}

    def _scores(self, stage: str) -> ClassScores:
        scores = self.scores[STAGES.index(stage)]
        assert isinstance(scores, ClassScores)
        return scores

    def _log_scores(self, stage: str) -> None:
        scores = self._scores(stage)
        for name, value in scores.compute().items():
            self.log(f"{stage}/{name}", value, prog_bar=stage == "val" and name != "top5_accuracy")
        scores.reset()
