"""The Trainer of a config, with its logger and callbacks."""

import os
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pytorch_lightning import Callback, LightningDataModule, LightningModule, Trainer
from pytorch_lightning.callbacks import LearningRateMonitor, ModelCheckpoint, ProgressBar
from pytorch_lightning.plugins.environments import ClusterEnvironment

from ..callbacks import Confusion, Inspection, Sanitation, ValuePlots
from ..models import checkpoints
from ..nn import BatchNorm
from ..tasks import DataView, InstanceSegmentation
from ..utils.errors import warn
from .cluster.ranks import uses_gpus, with_environment
from .config import RunConfig
from .folder import files
from .hydra_adapter import instantiate
from .length_report import LengthReport
from .parts import content_digest
from .progress import CloseBarsOnError
from .splits import has_split


def make_trainer(
    config: RunConfig,
    folder: Path,
    task: LightningModule,
    data: LightningDataModule,
    environment: ClusterEnvironment,
    bookkeeping: Callback,
) -> Trainer:
    options = with_environment(config.trainer, environment)
    logger = _loggers(config, folder)
    if options.get("sync_batchnorm"):
        for module in task.modules():
            if isinstance(module, BatchNorm):
                module.synchronized = True
        # Lightning's conversion, which torch's own norms need, works on GPUs only.
        options["sync_batchnorm"] = uses_gpus(options)

    validates = has_split(data, "val") and options.get("limit_val_batches") != 0
    if validates and isinstance(task, InstanceSegmentation):
        validates = task.has_objects_in(DataView(data), "val")
        if not validates:
            warn(
                "The validation split has no object, so the last epoch and the usual grouping stay"
            )
    allowed = {
        ProgressBar: options.get("enable_progress_bar") is not False,
        ModelCheckpoint: options.get("enable_checkpointing") is not False,
        LearningRateMonitor: bool(logger) and options.get("logger") is not False,
    }
    callbacks = [
        callback
        for callback in [bookkeeping, *_callbacks(config, folder, data, validates)]
        if all(is_on for kind, is_on in allowed.items() if isinstance(callback, kind))
    ]
    offered = {"callbacks": callbacks, "logger": logger or False, "default_root_dir": folder}
    trainer: Trainer = instantiate("trainer", options, **offered)
    return trainer


def _loggers(config: RunConfig, folder: Path) -> list[Any]:
    """The section is one logger, or several under names of the user's choice."""
    are_named = all(isinstance(node, dict | None) for node in config.logger.values())
    nodes = {f"logger.{name}": node for name, node in config.logger.items() if node}
    listed = nodes if are_named else {"logger": config.logger}
    return [instantiate(where, node, save_dir=str(folder)) for where, node in listed.items()]


def _callbacks(
    config: RunConfig, folder: Path, data: LightningDataModule, validates: bool
) -> list[Callback]:
    nodes = {name: node for name, node in config.callbacks.items() if node is not None}
    if not validates and str(nodes.get("best", {}).get("monitor")).startswith("val/"):
        latest = {"monitor": "step", "mode": "max", "save_on_train_epoch_end": True}
        nodes["best"] = nodes["best"] | latest
    callbacks: list[Callback] = [
        _Resumable(config.seed, content_digest(data)),
        LengthReport(not (config.model or config.weights)),
    ]
    callbacks += [_ValidateLastEpoch(), CloseBarsOnError()]
    for name, node in nodes.items():
        dirpath = str(folder / files.CHECKPOINTS)
        callbacks.append(instantiate(f"callbacks.{name}", node, dirpath=dirpath))
    for callback in callbacks:  # by themselves they follow the logger, which may have a subfolder
        if isinstance(callback, Sanitation):
            callback.path = callback.path or folder / files.MODEL
        elif isinstance(callback, Confusion):
            callback.folder = callback.folder or folder / files.CONFUSION
        elif isinstance(callback, ValuePlots):
            callback.folder = callback.folder or folder
    switches = asdict(config.inspect)
    return [*callbacks, Inspection(**switches)] if any(switches.values()) else callbacks


class _ValidateLastEpoch(Callback):
    """Whatever the interval, or the epochs after the last validation could never be the best."""

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.current_epoch + 1 == trainer.max_epochs and trainer.check_val_every_n_epoch:
            trainer.check_val_every_n_epoch = 1


class _Resumable(Callback):
    """Makes an epoch the same whether the run was interrupted, or even moved, before it."""

    def __init__(self, seed: int, data_digest: str | None) -> None:
        self.seed, self.data_digest = seed, data_digest

    def on_save_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        note = checkpoints.note_on(pl_module, getattr(trainer, "datamodule", None))
        checkpoint[checkpoints.KEY] = note | {"data_digest": self.data_digest}

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        entropy = np.random.SeedSequence([self.seed, trainer.current_epoch, trainer.global_rank])
        torch.manual_seed(int(entropy.generate_state(1)[0]))
        if trainer.fit_loop.is_resuming:
            _restart_batches(trainer)

    def on_load_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        # Lightning forgets the best score if the folder has changed.
        for callback in trainer.checkpoint_callbacks:
            state = checkpoint.get("callbacks", {}).get(callback.state_key)
            if state and isinstance(callback, ModelCheckpoint):
                state.update(_in_folder(state, str(callback.dirpath)))


def _restart_batches(trainer: Trainer) -> None:
    """On resuming, Lightning keeps the iterator that it began before the epoch's seed was set.

    It has no public way to begin again.
    """
    loop: Any = trainer.fit_loop
    iter(loop._data_fetcher)


def _in_folder(state: dict[str, Any], folder: str) -> dict[str, Any]:
    """Move the paths of a `ModelCheckpoint`'s state into `folder`.

    Lightning deletes the files that they name, so none may lead out of it.
    """

    def moved(path: str) -> str:
        inner = Path(os.path.relpath(path, state["dirpath"]))
        return str(Path(folder, inner.name if ".." in inner.parts else inner))

    paths = {key: moved(path) for key, path in state.items() if key.endswith("_path") and path}
    best = {moved(path): score for path, score in state.get("best_k_models", {}).items()}
    return paths | {"best_k_models": best, "dirpath": folder}
