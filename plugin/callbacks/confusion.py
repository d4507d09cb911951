"""Which classes are taken for which."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import LightningModule, Trainer
from torch import Tensor

from sparselight.ops.common.geometry import whole_number

from ..tasks.class_sets import count_ruled_out
from ..utils.lightning_bases import Callback
from ..utils.pictures import render, tile
from ..utils.result_files import confusion_tables
from ..utils.table import format_table
from . import confusion_report as report
from .picture_log import show, summary_writers
from .reporting import class_names, has_logits, inputs_of, is_due, note_lacking_outputs, split_of

_RIGHT, _WRONG = (0.1, 0.7, 0.2), (0.9, 0.1, 0.1)


class Confusion(Callback):
    """Reports on the `logits` and `targets` that `validation_step` and `test_step` return.

    Targets of -1 are ignored. `matrix` has the latest counts, with targets as rows. A module whose
    steps return no logits of classes is passed over.

    Args:
        classes: their names. By default the module's or the datamodule's `classes`.
        every_n_epochs: how often a fit writes tables and figures. Scores are logged every time.
        samples: how many inputs to picture, framed green or red. Up to half are wrong ones.
        folder: where the tables go. By default `confusion` in the trainer's log folder.
        figures: draw the matrices too.
    """

    picture_tags = tuple(
        f"{split}/{name}"
        for split in ("val", "test")
        for name in ("confusion", "soft_confusion", "predictions")
    )

    def __init__(
        self,
        classes: Sequence[str] | None = None,
        every_n_epochs: int = 5,
        samples: int = 32,
        folder: str | Path | None = None,
        figures: bool = True,
    ) -> None:
        self.folder, self.figures = folder, figures
        self.classes = None if classes is None else [str(name) for name in classes]
        self.every_n_epochs = whole_number("every_n_epochs", every_n_epochs)
        self.samples = whole_number("samples", samples, least=0)
        self.matrix = self._soft = torch.zeros(0, 0)
        self._pictures: dict[bool, list[Tensor]] = {False: [], True: []}

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        default = Path(trainer.log_dir or trainer.default_root_dir, "confusion")
        self._folder = Path(self.folder or default)

    def on_validation_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.matrix = self._soft = torch.zeros(0, 0)
        self._pictures = {False: [], True: []}

    def on_validation_batch_end(
        self,
        trainer: Trainer,
        pl_module: LightningModule,
        outputs: Any,
        batch: Any,
        *_: Any,
        **__: Any,
    ) -> None:
        if not has_logits(outputs):
            note_lacking_outputs(self, outputs, "logits")
            return
        logits = outputs["logits"].detach().float().movedim(1, -1).flatten(0, -2)
        given, classes = outputs["targets"].flatten(), logits.shape[1]
        targets = given.long()
        is_no_class = (targets < -1) | (targets >= classes) | (targets != given)
        if len(targets) != len(logits) or is_no_class.any():
            raise ValueError(f"expected {len(logits)} targets from -1 to {classes - 1}")
        if not len(self.matrix):
            self._soft = logits.new_zeros(classes, classes)
            self.matrix = torch.zeros_like(self._soft, dtype=torch.int64)
            self._ruled_out = torch.zeros_like(self.matrix[0])
        predicted, counted = logits.argmax(1), targets >= 0
        # Torchmetrics would make a whole matrix for each batch, which is slow with many classes.
        places = (targets[counted], predicted[counted])
        self.matrix.index_put_(places, torch.ones_like(places[0]), accumulate=True)
        if (sets := outputs.get("class_sets")) is not None:
            self._ruled_out += count_ruled_out(predicted, sets)
        # Summed by itself first, or float32 would stop counting at 16 million points.
        present, rows = places[0].unique(return_inverse=True)
        shares = logits[counted].softmax(1)
        self._soft[present] += shares.new_zeros(len(present), classes).index_add_(0, rows, shares)
        if trainer.is_global_zero and is_due(trainer, self.every_n_epochs):
            self._keep_pictures(inputs_of(batch), predicted, targets)

    def on_validation_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not len(self.matrix) or trainer.sanity_checking:
            return
        split = split_of(trainer)
        self.matrix = trainer.strategy.reduce(self.matrix, reduce_op="sum").cpu()
        self._ruled_out = trainer.strategy.reduce(self._ruled_out, reduce_op="sum").cpu()
        scores = report.macro_scores(self.matrix, self._ruled_out)
        pl_module.log_dict({f"{split}/{name}": score for name, score in scores.items()})
        if is_due(trainer, self.every_n_epochs):
            soft = trainer.strategy.reduce(self._soft, reduce_op="sum").cpu()
            if trainer.is_global_zero:
                self._report(trainer, split, soft, self.classes or class_names(trainer, pl_module))

    on_test_epoch_start = on_validation_epoch_start
    on_test_batch_end = on_validation_batch_end
    on_test_epoch_end = on_validation_epoch_end

    def _keep_pictures(self, inputs: Any, predicted: Tensor, targets: Tensor) -> None:
        samples = 0 if inputs is None else getattr(inputs, "batch_size", None) or len(inputs)
        if samples != len(targets):  # there is a target for each point
            return
        pictures = None
        for is_right, kept in self._pictures.items():
            room = (self.samples if is_right else self.samples // 2) - len(kept)
            for row in ((targets >= 0) & ((predicted == targets) == is_right)).nonzero()[:room, 0]:
                pictures = render(inputs, samples) if pictures is None else pictures
                kept.append(pictures[int(row)].clone())

    def _report(self, trainer: Trainer, split: str, soft: Tensor, names: list[str] | None) -> None:
        names = names or [str(index) for index in range(len(soft))]
        if len(names) != len(soft):
            raise ValueError(f"there are {len(names)} class names, but {len(soft)} logits")
        report.write_tables(
            confusion_tables(self._folder, split), self.matrix, soft, names, self._ruled_out
        )
        pairs = [
            (names[t], names[p], str(n)) for t, p, n in report.confused_pairs(self.matrix)[:20]
        ]
        rows = [[" ".join(cell.split()) for cell in row] for row in pairs]
        table = format_table([("target", "prediction", "count"), *rows], 2)
        if self.figures:
            show(trainer, f"{split}/confusion", report.draw_matrix(self.matrix, names))
            show(trainer, f"{split}/soft_confusion", report.draw_matrix(self.matrix, names, soft))
        for writer in summary_writers(trainer):
            # Indented, TensorBoard's Markdown leaves the names as they are.
            indented = "\n".join(f"    {line}" for line in table.splitlines())
            writer.add_text(f"{split}/most_confused", indented, trainer.global_step)
        wrong = self._pictures[False]
        if pictures := (wrong + self._pictures[True])[: self.samples]:
            size = pictures[0].shape[1:]
            images = torch.cat([torch.nn.functional.interpolate(p[None], size) for p in pictures])
            colours = [_WRONG if index < len(wrong) else _RIGHT for index in range(len(images))]
            show(trainer, f"{split}/predictions", tile(images, colours=colours))
