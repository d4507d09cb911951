"""A Lightning Trainer that a script does not notice: no messages, no files, no lasting changes."""

import logging
import signal
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from pytorch_lightning import Callback, LightningModule, Trainer

from ...runs.cluster.ranks import Cluster
from ...runs.quiet import LOGGERS, quieten_lightning

__all__ = ["fit"]


def fit(task: LightningModule, train: Iterable[Any], val: Iterable[Any], epochs: int) -> None:
    """Train in this process, on the device that the task's parameters are on."""
    device = next(task.parameters()).device
    with _quietly(), Cluster().for_lightning() as environment:
        trainer = Trainer(
            accelerator=device.type,
            devices=[device.index] if device.type == "cuda" else 1,
            max_epochs=epochs,
            num_sanity_val_steps=0,
            logger=False,
            callbacks=[_KeepTerminationHandler()],
            plugins=[environment],
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
        )
        try:
            trainer.fit(task, train, val)
        except SystemExit as stop:
            # Lightning turns Ctrl-C into an exit, which would also end a notebook's kernel.
            if isinstance(stop.__context__, KeyboardInterrupt):
                raise stop.__context__ from None
            raise
        finally:
            task.to(device)  # Lightning has moved it to the CPU


@contextmanager
def _quietly() -> Iterator[None]:
    loggers = [logging.getLogger(name) for name in LOGGERS]
    levels = [logger.level for logger in loggers]
    with warnings.catch_warnings():
        quieten_lightning()
        warnings.filterwarnings("ignore", ".*available but not used")  # `use_cuda` has decided
        try:
            yield
        finally:
            for logger, level in zip(loggers, levels, strict=True):
                logger.setLevel(level)


class _KeepTerminationHandler(Callback):
    """Under Lightning's handler for SIGTERM, a job that is killed would exit with the status 0."""

    def __init__(self) -> None:
        self._handler = signal.getsignal(signal.SIGTERM)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._handler is not None and signal.getsignal(signal.SIGTERM) is not self._handler:
            signal.signal(signal.SIGTERM, self._handler)
