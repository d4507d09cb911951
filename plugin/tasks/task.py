"""What the tasks share: a network, and the way it is optimised."""

import inspect
from collections.abc import Callable
from typing import Any

import torch
from pytorch_lightning import LightningModule
from torch import nn
from torch.optim.lr_scheduler import ReduceLROnPlateau

_LENGTH_ARGUMENTS = ("total_steps", "T_max", "total_iters")


class Task(LightningModule):
    """Trains `network` with `optimizer(parameters)` and `scheduler(optimizer)`.

    A scheduler that takes the length of training, and is not given one, gets the number of
    optimizer steps and moves at each of them. Any other moves once an epoch.
    """

    def __init__(
        self,
        network: nn.Module,
        optimizer: Callable[..., torch.optim.Optimizer] = torch.optim.AdamW,
        scheduler: Callable[..., Any] | None = None,
    ) -> None:
        super().__init__()
        self.network = network
        self.make_optimizer = optimizer
        self.make_scheduler = scheduler

    def forward(self, inputs: Any) -> Any:
        return self.network(inputs)

    def configure_optimizers(self) -> Any:
        optimizer = self.make_optimizer(self.parameters())
        if self.make_scheduler is None:
            return optimizer
        open_arguments = inspect.signature(self.make_scheduler).parameters.keys() - getattr(
            self.make_scheduler, "keywords", {}
        )
        length = {
            name: max(int(self.trainer.estimated_stepping_batches), 1)
            for name in _LENGTH_ARGUMENTS
            if name in open_arguments
        }
        scheduler = self.make_scheduler(optimizer, **length)
        settings = {"scheduler": scheduler, "interval": "step" if length else "epoch"}
        if isinstance(scheduler, ReduceLROnPlateau):
            settings["monitor"] = "val/loss"
        return {"optimizer": optimizer, "lr_scheduler": settings}
