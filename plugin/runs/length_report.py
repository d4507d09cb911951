"""Telling the user what a run has found from its data, and whether it is too short to learn."""

import json
import logging
import math

from pytorch_lightning import Callback, LightningModule, Trainer

from sparselight.datamodules.lightning import kind_of
from sparselight.datamodules.scans import ScanData
from sparselight.datamodules.scans.mix import MixData

from ..utils.table import format_table

_FEWEST_STEPS = 200  # with fewer, a network from random weights is far from what it could be


class LengthReport(Callback):
    def __init__(self, is_from_scratch: bool) -> None:
        self.is_from_scratch = is_from_scratch

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        steps, log = trainer.estimated_stepping_batches, logging.getLogger("sparselight")
        if not trainer.is_global_zero or getattr(trainer, "fast_dev_run", False):
            return
        data = kind_of(getattr(trainer, "datamodule", None))
        if isinstance(data, ScanData) and (found := data.resolved.found):
            words = [f"data.{k}={json.dumps(v, separators=(',', ':'))}" for k, v in found.items()]
            length = f". Training takes {steps:,} steps" if math.isfinite(steps) else ""
            log.warning(f"Chosen from the data: {' '.join(words)}{length}".replace('"', ""))
        if isinstance(data, ScanData) and (counts := data.few_label_counts()):
            numbers = ([f"{count:,}" for count in counts[split]] for split in ("train", "val"))
            rows = [("class", "training", "validation"), *zip(data.classes, *numbers, strict=True)]
            log.warning(f"Few points have labels, so the crops follow them:\n{format_table(rows)}")
        if self.is_from_scratch and 0 < steps < _FEWEST_STEPS:
            more = "a lower data.batch_size"
            if isinstance(data, ScanData):
                more = (
                    "data.crops_per_epoch" if isinstance(data, MixData) else "data.crops_per_scan"
                )
            log.warning(
                f"Warning: this run has only {steps} optimizer step(s), which may be too few to "
                f"learn. More trainer.max_epochs or {more} would give more"
            )
