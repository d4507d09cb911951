"""Stopping a run that has diverged."""

import math
from contextlib import suppress
from typing import Any

import torch
from pytorch_lightning import LightningModule, Trainer
from torch import Tensor, nn

from ..profiling.tracking import Tracker, tensors_in
from ..utils.lightning_bases import Callback


class NonFiniteError(RuntimeError):
    """The loss or a gradient became NaN or infinite."""


class NonFiniteGuard(Callback):
    """Raises `NonFiniteError`, naming the first layer affected, before the weights are updated.

    Reading a value waits for the GPU, so the loss is read with the gradients, once for each batch.
    """

    _unchecked_losses: tuple[Tensor, ...] = ()

    def on_train_batch_start(
        self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int
    ) -> None:
        self._step = (batch, batch_idx)
        self._unchecked_losses = ()
        self._random_state = torch.get_rng_state()
        device = pl_module.device
        self._gpu_random_state = torch.cuda.get_rng_state(device) if device.type == "cuda" else None

    def on_before_backward(
        self, trainer: Trainer, pl_module: LightningModule, loss: Tensor
    ) -> None:
        self._unchecked_losses += (loss.detach(),)
        # A module that steps its own optimizers can do so without calling any hook.
        if not pl_module.automatic_optimization:
            self._check(trainer, pl_module, [])

    def on_before_optimizer_step(
        self, trainer: Trainer, pl_module: LightningModule, optimizer: Any
    ) -> None:
        # A float16 loss scaler overflows on purpose, and skips those steps itself.
        has_scaler = getattr(trainer.precision_plugin, "scaler", None) is not None
        groups = [] if has_scaler else optimizer.param_groups
        grads = [p.grad for group in groups for p in group["params"] if p.grad is not None]
        self._check(trainer, pl_module, grads)

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, *_: Any, **__: Any
    ) -> None:
        # While gradients accumulate there is no optimizer step, and a replay needs this batch.
        self._check(trainer, pl_module, [])
        self._step = (None, 0)

    def _check(self, trainer: Trainer, module: LightningModule, grads: list[Tensor]) -> None:
        losses, self._unchecked_losses = self._unchecked_losses, ()
        tensors = [*losses, *grads]
        if not tensors or math.isfinite(nn.utils.get_total_norm(tensors, foreach=True).item()):
            return
        # The norm may only have overflowed, and then nothing is found here.
        for loss in losses:
            if not loss.isfinite().all():
                _stop(trainer, f"the loss is {loss.sum().item()}", self._replay(trainer, module))
        if grads:
            # Backward reaches the last layers first.
            for name, parameter in reversed(list(module.named_parameters())):
                if parameter.grad is not None and not parameter.grad.isfinite().all():
                    _stop(trainer, "a gradient is not finite", f"first in {name}")

    def _replay(self, trainer: Trainer, module: LightningModule) -> str:
        """Watching every layer at every step would be slow, so the failed step is run again."""
        finder = _FirstNonFinite(module)
        # Other ranks are not replaying, so a synchronised layer would wait for them in vain.
        if trainer.world_size > 1:
            module.eval()
        torch.set_rng_state(self._random_state)
        if self._gpu_random_state is not None:
            torch.cuda.set_rng_state(self._gpu_random_state, module.device)
        with suppress(RuntimeError), torch.no_grad(), finder.watching():
            module.training_step(*self._step)
        return finder.where


class _FirstNonFinite(Tracker):
    def __init__(self, model: nn.Module) -> None:
        super().__init__(model)
        self.where = "though every layer's output is finite"
        self._found = False

    def left(self, module: nn.Module, inputs: tuple[Any, ...], output: Any) -> None:
        if not self._found and not _all_finite(output):
            side = "output" if _all_finite(inputs) else "input"
            self.where, self._found = f"first in the {side} of {self.layer}", True


def _all_finite(value: Any) -> bool:
    return all(tensor.isfinite().all() for tensor in tensors_in(value))


def _stop(trainer: Trainer, what: str, where: str) -> None:
    when = f"epoch {trainer.current_epoch}, step {trainer.global_step}"
    raise NonFiniteError(f"{what} at {when}, {where}. Checkpoints from before are untouched")
