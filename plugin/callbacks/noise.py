"""What a model makes of noise."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from matplotlib.figure import Figure
from pytorch_lightning import LightningModule, Trainer
from torch import Tensor

from sparselight.datamodules.core.noise import check_distribution, sample_noise
from sparselight.ops import SparseTensor
from sparselight.ops.common.geometry import whole_number

from ..nn.layer import features_of, map_features
from ..tasks.classification import ClassTask
from ..tasks.task import Task
from ..utils.lightning_bases import Callback
from ..utils.pictures import GREY, render, tile
from .picture_log import show
from .reporting import inputs_of, is_due

_COLUMNS = 8
_BLUE = (0.2, 0.5, 1.0)


class NoiseSampling(Callback):
    """Pictures a generative module's samples, or scores a classifier on noisy inputs.

    A generative module has `latent_shape` and `generate(noise)`. The picture's last row, framed in
    blue, leads from the first sample to the second. Any other module is called on its validation
    inputs, with noise of each level added to their features. A task that has neither is passed
    over. Training is not affected.

    Args:
        count: how many samples to picture.
        distribution: `normal`, or `uniform` from -1 to 1.
        fixed: use the same noise at every epoch.
        seed: of the noise.
        levels: what the noise is multiplied by before it is added to the features.
        batches: how many validation batches a classifier is scored on.
        every_n_epochs: how often a fit does this.
    """

    picture_tags = ("noise/samples", "noise/accuracy")

    def __init__(
        self,
        count: int = 56,
        distribution: str = "normal",
        fixed: bool = True,
        seed: int = 0,
        levels: Sequence[float] = (0.0, 0.25, 0.5, 1.0, 2.0),
        batches: int = 4,
        every_n_epochs: int = 1,
    ) -> None:
        self.count = whole_number("count", count, least=2)
        self.distribution = check_distribution(distribution)
        self.fixed, self.seed, self.batches = fixed, seed, batches
        self.levels = [float(level) for level in levels]
        self.every_n_epochs = whole_number("every_n_epochs", every_n_epochs)
        self._generator = torch.Generator()
        self._hits = torch.zeros(len(self.levels), 2)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if (
            _generates(pl_module)
            and trainer.is_global_zero
            and is_due(trainer, self.every_n_epochs)
        ):
            self._restart(trainer)
            module: Any = pl_module
            noise = self._noise((self.count, *module.latent_shape))
            steps = torch.linspace(0, 1, _COLUMNS).view(-1, *[1] * (noise.dim() - 1))
            noise = torch.cat([noise, torch.lerp(noise[0], noise[1], steps)])
            with _leaving_no_trace(trainer, pl_module):
                pictures = render(
                    module.generate(noise.to(module.device, module.dtype)), len(noise)
                )
            colours = [GREY] * self.count
            samples = tile(pictures[: self.count], _COLUMNS, colours)
            path = tile(pictures[self.count :], _COLUMNS, [_BLUE] * _COLUMNS)
            samples = torch.nn.functional.pad(samples, (0, path.shape[2] - samples.shape[2]))
            show(trainer, "noise/samples", torch.cat([samples, path], dim=1))

    def on_validation_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._restart(trainer)
        self._hits.zero_()

    def on_validation_batch_end(
        self,
        trainer: Trainer,
        pl_module: LightningModule,
        outputs: Any,
        batch: Any,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        if (
            not _classifies(pl_module)
            or batch_idx >= self.batches
            or not is_due(trainer, self.every_n_epochs)
        ):
            return
        inputs: Any = inputs_of(batch)
        targets = (
            outputs["targets"]
            if isinstance(outputs, Mapping) and "targets" in outputs
            else batch[1]
        )
        features = features_of(inputs)
        noise = self._noise(features.shape).to(features)
        for hits, level in zip(self._hits, self.levels, strict=True):
            with _leaving_no_trace(trainer, pl_module):
                logits = pl_module(map_features(inputs, (level * noise).add))
            if isinstance(logits, SparseTensor):
                logits = logits.features[batch[2]]
            hits += torch.stack([logits.argmax(1) == targets, targets >= 0]).flatten(1).sum(1).cpu()

    def on_validation_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not _classifies(pl_module) or not is_due(trainer, self.every_n_epochs):
            return
        right, seen = trainer.strategy.reduce(self._hits.to(pl_module.device), reduce_op="sum").T
        accuracies = (right / seen.clamp(min=1)).tolist()
        pairs = zip(self.levels, accuracies, strict=True)
        pl_module.log_dict({f"noise/accuracy_at_{level:g}": value for level, value in pairs})
        figure = Figure(figsize=(5, 3.5), layout="constrained")
        axes = figure.subplots()
        axes.plot(self.levels, accuracies, marker="o")
        axes.set(xlabel=f"Level of {self.distribution} noise", ylabel="Accuracy", ylim=(0, 1.02))
        show(trainer, "noise/accuracy", figure)

    def _restart(self, trainer: Trainer) -> None:
        epoch = 0 if self.fixed else trainer.current_epoch
        self._generator.manual_seed(hash((self.seed, epoch, trainer.global_rank)) % 2**63)

    def _noise(self, shape: Sequence[int]) -> Tensor:
        return sample_noise(shape, self.distribution, self._generator)


def _generates(module: LightningModule) -> bool:
    return hasattr(module, "latent_shape") and hasattr(module, "generate")


def _classifies(module: LightningModule) -> bool:
    is_another_task = isinstance(module, Task) and not isinstance(module, ClassTask)
    return not (is_another_task or _generates(module))


@contextmanager
def _leaving_no_trace(trainer: Trainer, module: LightningModule) -> Iterator[None]:
    modes = [(layer, layer.training) for layer in module.modules()]
    devices = [module.device] if module.device.type == "cuda" else []
    module.eval()
    try:
        with (
            torch.no_grad(),
            torch.random.fork_rng(devices),
            trainer.precision_plugin.forward_context(),
        ):
            yield
    finally:
        for layer, mode in modes:
            layer.training = mode
