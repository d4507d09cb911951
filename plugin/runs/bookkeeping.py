"""Keeping the record of a run's files while it writes them."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.callbacks import ModelCheckpoint
from pytorch_lightning.loggers import CSVLogger, TensorBoardLogger

from sparselight.datamodules import DataKind, FileData

from ..callbacks.picture_log import picture_files
from ..utils.errors import warn
from ..utils.files import write_bytes, write_csv
from ..utils.ownership import HIDDEN, Claim
from .config import RunConfig
from .demands import remember_config
from .folder import files
from .folder.provenance import record_data, write_provenance
from .hydra_adapter import to_yaml


class Bookkeeping(Callback):
    """Only the first rank writes, so only it has a `claim`.

    Args:
        claim: the run's folder, in which no user's file may be in the way.
        continues: whether the run that is in the folder goes on.
    """

    def __init__(self, claim: Claim | None, continues: bool) -> None:
        self.claim, self.continues = claim, continues
        self._edited: list[Path] = []
        self._event_folders: list[Path] = []
        self._older_events: set[Path] = set()
        if claim is None:
            return
        # People edit a run's config to repeat or resume it, and a checkpoint to resume from.
        config, last = claim.folder / files.CONFIG, claim.folder / files.LAST
        may_be_edited = continues or config in claim.edited
        if files.is_run_config(config) and may_be_edited and config not in claim.own:
            self._edited.append(config)
        if continues and last.is_file() and last not in claim.own:
            self._edited.append(last)
        claim.own.update(self._edited)
        claim.check(files.usual_files(claim.folder))

    def begin(self, trainer: Trainer, config: RunConfig, headline: Sequence[str]) -> None:
        """Make room, reserve the names that this trainer will write, and save the config."""
        if (claim := self.claim) is None:
            return
        logs = self._inside([path for logger in trainer.loggers for path in _log_files(logger)])
        checkpoints = self._inside(list(_fixed_checkpoints(trainer)))
        pictures = self._inside(picture_files(trainer))
        planned = [*files.usual_files(claim.folder), *logs, *checkpoints, *pictures]
        claim.check(planned)
        if self.continues:
            # Lightning's CSV logger starts its file afresh.
            for path, copy in claim.keep_copies([*self._edited, *logs]).items():
                warn(f"A copy of {path} is kept as {copy}")
        elif start := claim.set_aside().get(Path(config.model or "")):
            config = replace(config, model=str(start))
        claim.reserve(planned)
        remember_config(config.to_plain())
        write_bytes(claim.folder / files.CONFIG, to_yaml(config).encode(), overwrite=True)
        write_provenance(claim.folder / files.PROVENANCE, config.project, headline)

        for logger in trainer.loggers:
            if isinstance(logger, TensorBoardLogger):
                # It would write an empty file of this name among the user's.
                logger.NAME_HPARAMS_FILE = str(claim.folder / HIDDEN / "hparams.yaml")
                self._event_folders += self._inside([Path(logger.log_dir)])
        self._older_events = self._events()

    def list_splits(self, data: DataKind | None) -> None:
        """Record the data's digests, and for a folder the split of each file or sample."""
        if self.claim is None:
            return
        record_data(self.claim.folder / files.PROVENANCE, data)
        if isinstance(data, FileData) and (rows := data.split_listing()):
            write_csv(self.claim.folder / files.SPLITS, [rows[0]._fields, *rows], overwrite=True)

    def record_events(self) -> None:
        """TensorBoard names its own files, after the process that writes them."""
        if self.claim and self._event_folders:
            new = self._events() - self._older_events
            self.claim.adopt(path for path in new if f".{os.getpid()}." in path.name)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.record_events()

    def on_save_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        """By now a callback knows the name that it made from the epoch or the scores."""
        if self.claim is None:
            return
        for callback in trainer.checkpoint_callbacks:
            if isinstance(callback, ModelCheckpoint):
                names = [
                    *callback.best_k_models,
                    callback.best_model_path,
                    callback.last_model_path,
                ]
                paths = self._inside([Path(name) for name in names if name])
                self.claim.reserve(paths)

    def _events(self) -> set[Path]:
        return {path for folder in self._event_folders for path in folder.glob(files.EVENTS)}

    def _inside(self, paths: list[Path]) -> list[Path]:
        """A path that the config sends elsewhere is the user's own choice."""
        assert self.claim is not None
        return [path for path in paths if path.is_relative_to(self.claim.folder)]


def _log_files(logger: Any) -> list[Path]:
    if not isinstance(logger, CSVLogger):
        return []
    return [Path(logger.log_dir, name) for name in ("metrics.csv", "hparams.yaml")]


def _fixed_checkpoints(trainer: Trainer) -> Iterator[Path]:
    for callback in trainer.checkpoint_callbacks:
        if isinstance(callback, ModelCheckpoint) and "{" not in (callback.filename or "{"):
            yield Path(str(callback.dirpath), f"{callback.filename}{callback.FILE_EXTENSION}")
