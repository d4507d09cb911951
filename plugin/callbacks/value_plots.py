"""Predicted values against the true ones."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from matplotlib.figure import Figure
from pytorch_lightning import LightningModule, Trainer
from torch import Tensor, distributed

from sparselight.ops.common.geometry import whole_number

from ..utils.figures import as_png
from ..utils.files import write_bytes
from ..utils.lightning_bases import Callback
from ..utils.result_files import value_plot
from .picture_log import show
from .reporting import is_due, note_lacking_outputs, split_of

_MOST_PANELS = 16


class ValuePlots(Callback):
    """Plots the `values` against the `targets` that `validation_step` and `test_step` return.

    Both are `[rows, targets]`, and NaN is a missing target. Each of the first 16 targets gets a
    panel. A module whose steps return no such values is passed over.

    Args:
        every_n_epochs: how often a fit draws the plot.
        points: the most rows to draw, which are a random choice of all.
        folder: where the picture goes, besides the loggers. By default the trainer's log folder.
    """

    def __init__(
        self, every_n_epochs: int = 5, points: int = 5000, folder: str | Path | None = None
    ) -> None:
        self.every_n_epochs = whole_number("every_n_epochs", every_n_epochs)
        self.points = whole_number("points", points)
        self.folder = folder
        self._generator = torch.Generator()
        self._kept: Tensor | None = None  # [rows, 1 + 2 * targets]: a lot, predictions and truths

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self._folder = Path(self.folder or trainer.log_dir or trainer.default_root_dir)

    def on_validation_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._kept = None
        self._generator.manual_seed(trainer.global_rank)

    def on_validation_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, *_: Any, **__: Any
    ) -> None:
        note_lacking_outputs(self, outputs, "values")
        if not (_has_values(outputs) and is_due(trainer, self.every_n_epochs)):
            return
        values, targets = (outputs[key].detach().cpu().double() for key in ("values", "targets"))
        lots = torch.rand(len(values), 1, generator=self._generator).double()
        rows = torch.cat([lots, values, targets], dim=1)[~targets.isnan().all(1)]
        self._kept = self._luckiest([rows] if self._kept is None else [self._kept, rows])

    def on_validation_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._kept is None:
            return
        parts: list[Any] = [self._kept] * trainer.world_size
        if trainer.world_size > 1:
            distributed.all_gather_object(parts, self._kept)
        if not trainer.is_global_zero:
            return
        values, targets = self._luckiest(parts)[:, 1:].chunk(2, dim=1)
        names = getattr(getattr(pl_module, "output_decoder", None), "names", ())
        split, figure = split_of(trainer), _draw(values, targets, names)
        write_bytes(value_plot(self._folder, split), as_png(figure), overwrite=True)
        show(trainer, f"{split}/predicted_against_true", figure, or_file=False)

    on_test_epoch_start = on_validation_epoch_start
    on_test_batch_end = on_validation_batch_end
    on_test_epoch_end = on_validation_epoch_end

    def _luckiest(self, parts: Sequence[Tensor]) -> Tensor:
        rows = torch.cat(list(parts))
        return rows[rows[:, 0].argsort()[: self.points]]


def _has_values(outputs: Any) -> bool:
    if not (isinstance(outputs, Mapping) and {"values", "targets"} <= outputs.keys()):
        return False
    values, targets = outputs["values"], outputs["targets"]
    are_tensors = isinstance(values, Tensor) and isinstance(targets, Tensor)
    return are_tensors and values.dim() == 2 and values.shape == targets.shape


def _draw(values: Tensor, targets: Tensor, names: Sequence[str]) -> Figure:
    count = min(values.shape[1], _MOST_PANELS)
    columns = min(count, 4)
    rows = math.ceil(count / columns)
    figure = Figure(figsize=(4.4 * columns, 4.4 * rows), layout="constrained")
    for index in range(count):
        axes = figure.add_subplot(rows, columns, index + 1)
        pairs = torch.stack([targets[:, index], values[:, index]])
        pairs = pairs[:, pairs.isfinite().all(0)]
        axes.scatter(
            pairs[0], pairs[1], s=9, alpha=0.8 if pairs.shape[1] < 300 else 0.3, linewidths=0
        )
        if pairs.numel():
            ends = [float(pairs.min()), float(pairs.max())]
            axes.plot(ends, ends, color="black", linewidth=0.8)
        name = names[index] if index < len(names) else f"Target {index}"
        axes.set_title(f"{name} ({pairs.shape[1]:,} shown)", parse_math=False)
        axes.set(xlabel="True", ylabel="Predicted")
    return figure
