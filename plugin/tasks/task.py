"""What the tasks share: a network, the way it is optimised, and scores for each epoch."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import torch
from pytorch_lightning import LightningModule
from torch import Tensor, distributed, nn
from torch.optim.lr_scheduler import ReduceLROnPlateau

from ..utils import nested
from .scores import Sums

IGNORED = -1
_STAGES = ("train", "val", "test")
_LENGTH_ARGUMENTS = ("total_steps", "T_max", "total_iters")


class Task(LightningModule):
    """Trains `network` with `optimizer(parameters)` and `scheduler(optimizer)`.

    A scheduler that takes the length of training, and is not given one, gets the number of
    optimizer steps and moves at each of them, as does one with `total_steps`. Any other moves
    once an epoch.
    """

    name: ClassVar[str]

    def __init__(
        self,
        network: nn.Module,
        optimizer: Callable[..., torch.optim.Optimizer] = torch.optim.AdamW,
        scheduler: Callable[..., Any] | None = None,
        *,
        classes: Sequence[str] | None = None,
    ) -> None:
        super().__init__()
        self.network = network
        self.make_optimizer = optimizer
        self.make_scheduler = scheduler
        self.classes = None if classes is None else list(classes)
        self.sums = {stage: Sums() for stage in _STAGES}

    def step(self, batch: Any, sums: Sums) -> dict[str, Tensor]:
        """Add the batch to `sums`, and return its `loss` and whatever callbacks may want."""
        raise NotImplementedError

    def settings(self) -> dict[str, Any]:
        """The arguments that decide the scores, as plain values for a saved model."""
        return {}

    def scores(self, totals: dict[str, Tensor]) -> dict[str, Tensor]:
        """Metrics from an epoch's sums. With nothing counted they are NaN, not a perfect 0."""
        count = totals.pop("count")
        return {name: total / count for name, total in totals.items()}

    def forward(self, inputs: Any) -> Any:
        return self.network(inputs)

    def training_step(self, batch: Any, batch_idx: int) -> Tensor:
        loss = self.step(batch, self.sums["train"])["loss"]
        self.log("train/batch_loss", loss, batch_size=1)
        return loss

    def validation_step(self, batch: Any, batch_idx: int) -> dict[str, Tensor]:
        return self.step(batch, self.sums["val"])

    def test_step(self, batch: Any, batch_idx: int) -> dict[str, Tensor]:
        return self.step(batch, self.sums["test"])

    def on_train_epoch_end(self) -> None:
        self._log_scores("train")

    def on_validation_epoch_end(self) -> None:
        self._log_scores("val")

    def on_test_epoch_end(self) -> None:
        self._log_scores("test")

    def mean_over_ranks(self, total: Tensor, count: Tensor) -> Tensor:
        """A loss whose gradient, once DDP has averaged it, is that of the whole global batch."""
        count = count.detach().float().clone()
        if self.training and distributed.is_available() and distributed.is_initialized():
            distributed.all_reduce(count)
            count /= distributed.get_world_size()
        return total / count.where(count > 0, 1)

    def transfer_batch_to_device(
        self, batch: Any, device: torch.device, dataloader_idx: int
    ) -> Any:
        dtype: Any = self.dtype  # under a true precision, Lightning converts plain tensors only
        return nested.cast(batch, dtype, device)

    def configure_optimizers(self) -> Any:
        optimizer = self.make_optimizer(self.parameters())
        if self.make_scheduler is None:
            return optimizer
        given = getattr(self.make_scheduler, "keywords", {})
        wanted = inspect.signature(self.make_scheduler).parameters
        length = {
            name: max(int(self.trainer.estimated_stepping_batches), 1)
            for name in _LENGTH_ARGUMENTS
            if name in wanted and name not in given
        }
        try:
            scheduler = self.make_scheduler(optimizer, **length)
        except ZeroDivisionError:  # OneCycleLR, if its warm-up comes to exactly one step
            scheduler = self.make_scheduler(optimizer, **{k: n + 1 for k, n in length.items()})
        counts_steps = length or "total_steps" in given
        settings = {"scheduler": scheduler, "interval": "step" if counts_steps else "epoch"}
        if isinstance(scheduler, ReduceLROnPlateau):
            settings["monitor"] = "val/loss"
        return {"optimizer": optimizer, "lr_scheduler": settings}

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        # A resumed run may be given more epochs, and its schedule must then stretch.
        for state in checkpoint.get("lr_schedulers", ()):
            for key in (*_LENGTH_ARGUMENTS, "_schedule_phases"):
                state.pop(key, None)

    def _log_scores(self, stage: str) -> None:
        totals = self.sums[stage].pop_totals()
        for name, value in self.scores(totals).items() if totals else ():
            shown = stage == "val" and name in ("loss", "accuracy", "mean_iou")
            self.log(f"{stage}/{name}", value.float(), prog_bar=shown)
