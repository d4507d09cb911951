"""The Trainer of a config, with its logger and callbacks."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from pytorch_lightning import Callback, LightningDataModule, LightningModule, Trainer
from pytorch_lightning.callbacks import LearningRateMonitor, ModelCheckpoint, ProgressBar
from pytorch_lightning.plugins.environments import ClusterEnvironment

from ..callbacks import Confusion, Inspection, Sanitation
from ..callbacks.sanitation import describe_run
from ..models import checkpoints
from ..nn import BatchNorm
from . import folder as files
from .assemble import content_digest
from .cluster import uses_gpus, with_environment
from .instantiate import instantiate
from .settings import Settings
from .splits import has_split


def make_trainer(
    settings: Settings,
    folder: Path,
    task: LightningModule,
    data: LightningDataModule,
    environment: ClusterEnvironment,
    bookkeeping: Callback,
) -> Trainer:
    options = with_environment(settings["trainer"], environment)
    logger = settings["logger"] and instantiate("logger", settings["logger"], save_dir=str(folder))
    if options.get("sync_batchnorm"):
        for module in task.modules():
            if isinstance(module, BatchNorm):
                module.synchronized = True
        # Lightning's conversion, which torch's own norms need, works on GPUs only.
        options["sync_batchnorm"] = uses_gpus(options)

    validates = has_split(data, "val") and options.get("limit_val_batches") != 0
    allowed = {
        ProgressBar: options.get("enable_progress_bar") is not False,
        ModelCheckpoint: options.get("enable_checkpointing") is not False,
        LearningRateMonitor: bool(logger) and options.get("logger") is not False,
    }
    callbacks = [
        callback
        for callback in [bookkeeping, *_callbacks(settings, folder, data, validates)]
        if all(is_on for kind, is_on in allowed.items() if isinstance(callback, kind))
    ]
    offered = {"callbacks": callbacks, "logger": logger or False, "default_root_dir": folder}
    trainer: Trainer = instantiate("trainer", options, **offered)
    return trainer


def _callbacks(
    settings: Settings, folder: Path, data: LightningDataModule, validates: bool
) -> list[Callback]:
    nodes = {name: node for name, node in settings["callbacks"].items() if node is not None}
    if not validates and str(nodes.get("best", {}).get("monitor")).startswith("val/"):
        latest = {"monitor": "step", "mode": "max", "save_on_train_epoch_end": True}
        nodes["best"] = nodes["best"] | latest
    callbacks: list[Callback] = [_Resumable(settings["seed"], content_digest(data))]
    for name, node in nodes.items():
        dirpath = str(folder / files.CHECKPOINTS)
        callbacks.append(instantiate(f"callbacks.{name}", node, dirpath=dirpath))
    for callback in callbacks:  # by themselves they follow the logger, which may have a subfolder
        if isinstance(callback, Sanitation):
            callback.path = callback.path or folder / files.MODEL
        elif isinstance(callback, Confusion):
            callback.folder = callback.folder or folder / files.CONFUSION
    switches = {"_target_": "sparselight.callbacks.Inspection", **settings["inspect"]}
    inspection: Inspection = instantiate("inspect", switches)
    return callbacks + [inspection] * any(settings["inspect"].values())


class _Resumable(Callback):
    """Makes an epoch the same whether the run was interrupted, or even moved, before it."""

    def __init__(self, seed: int, data_digest: str | None) -> None:
        self.seed, self.data_digest = seed, data_digest

    def on_save_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        checkpoint[checkpoints.KEY] = describe_run(trainer) | {"data_digest": self.data_digest}

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        entropy = np.random.SeedSequence([self.seed, trainer.current_epoch, trainer.global_rank])
        torch.manual_seed(int(entropy.generate_state(1)[0]))
        # On resuming, Lightning keeps the iterator that it began before this seed was set.
        loop: Any = trainer.fit_loop
        if loop.is_resuming:
            iter(loop._data_fetcher)

    def on_load_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        # Lightning forgets the best score if the folder has changed.
        for callback in trainer.checkpoint_callbacks:
            state = checkpoint.get("callbacks", {}).get(callback.state_key)
            if state and isinstance(callback, ModelCheckpoint):
                state.update(_moved(state, state["dirpath"], str(callback.dirpath)))


def _moved(value: Any, old: str, new: str) -> Any:
    if isinstance(value, dict):
        return {_moved(key, old, new): _moved(member, old, new) for key, member in value.items()}
    return new + value[len(old) :] if isinstance(value, str) and value.startswith(old) else value
