"""One run in this process: train, score the best checkpoint, and fill the run folder."""

import logging
import re
import signal
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from lightning_fabric.utilities.exceptions import MisconfigurationException
from pytorch_lightning import LightningDataModule, LightningModule, Trainer, seed_everything
from pytorch_lightning.loggers import TensorBoardLogger
from pytorch_lightning.utilities.exceptions import SIGTERMException

from ..callbacks import NonFiniteError
from ..inspection import BackendMismatch
from ..models.checkpoints import read_checkpoint
from ..utils.errors import ConfigError, RunError
from ..utils.files import write_bytes
from ..utils.spelling import unknown
from . import folder as files
from .assemble import make_data, make_task
from .settings import Settings, flatten, import_user_code, to_yaml
from .trainer import has_split, make_trainer

_HEADLINE = re.compile(r"(val|test)/(loss|accuracy|mean_iou)|parameters|seconds")
_NO_HYPERPARAMETER = re.compile(
    r"(callbacks|logger|inspect|monitor|network\.(blocks|layers))\b.*|.*\._target_"
    r"|format_version|resume|project|imports|trust"
)


def train(settings: Settings, folder: Path) -> dict[str, float] | None:
    """The run's metrics; None on any rank but the first."""
    started, folder = time.perf_counter(), folder.absolute()
    checkpoint = _checkpoint_to_resume(settings)
    import_user_code(settings["imports"], settings["project"])
    seed_everything(settings["seed"], verbose=False)
    data = make_data(settings)
    task = make_task(settings | {"model": None} if checkpoint else settings, data)
    trainer = make_trainer(settings, folder, task, data)
    if trainer.is_global_zero:
        _begin_folder(settings, folder)
    with _explaining(settings):
        trainer.fit(task, datamodule=data, ckpt_path=checkpoint, weights_only=True)
        logged = trainer.callback_metrics
        metrics = {key: float(value) for key, value in logged.items() if key.startswith("train/")}
        metrics |= _score_best(trainer, task, data, settings["test"])
    if not trainer.is_global_zero:
        return None
    metrics["parameters"] = sum(parameter.numel() for parameter in task.parameters())
    metrics["seconds"] = time.perf_counter() - started
    _log_hyperparameters(trainer, settings, metrics)
    files.write_metrics(folder / files.METRICS, metrics)
    return metrics


def _checkpoint_to_resume(settings: Settings) -> Path | None:
    if not settings["resume"]:
        return None
    path = Path(settings["resume"], files.LAST)
    if not path.exists():
        logging.getLogger("sparselight").warning("No epoch is saved yet; starting at the first")
        return None
    read_checkpoint(path)  # refuses a broken or newer file in a line
    return path


def _begin_folder(settings: Settings, folder: Path) -> None:
    if not (settings["resume"] and Path(settings["resume"]).resolve() == folder.resolve()):
        moved = files.set_aside(folder)
        if start := moved.get(Path(settings["model"] or "")):
            settings = settings | {"model": str(start)}
    write_bytes(folder / files.CONFIG, to_yaml(settings).encode())


def _score_best(
    trainer: Trainer, task: LightningModule, data: LightningDataModule, test: bool
) -> dict[str, float]:
    trainer.strategy.barrier()  # the first rank may still be writing
    best = getattr(trainer.checkpoint_callback, "best_model_path", "")
    options: dict[str, Any] = {"datamodule": data, "verbose": False, "weights_only": True}
    options["ckpt_path"] = best if best and Path(best).exists() else None
    results = []
    if has_split(data, "val"):
        results += trainer.validate(task, **options)
    if test and has_split(data, "test"):
        results += trainer.test(task, **options)
    return {key: value for result in results for key, value in result.items()}


def _log_hyperparameters(
    trainer: Trainer, settings: Settings, metrics: Mapping[str, float]
) -> None:
    values = {
        key.removeprefix("choices."): value if isinstance(value, int | float) else str(value)
        for key, value in flatten(settings)
        if not _NO_HYPERPARAMETER.fullmatch(key)
    }
    monitored = settings["monitor"]["metric"]
    shown = {k: v for k, v in metrics.items() if k == monitored or _HEADLINE.fullmatch(k)}
    for logger in trainer.loggers:
        if isinstance(logger, TensorBoardLogger):
            logger.log_hyperparams(values, shown, max(trainer.global_step - 1, 0))
            logger.finalize("success")
            Path(logger.log_dir, logger.NAME_HPARAMS_FILE).unlink(missing_ok=True)  # it is empty
        else:
            logger.log_hyperparams(values)
            logger.finalize("success")


@contextmanager
def _explaining(settings: Settings) -> Iterator[None]:
    try:
        yield
    except SIGTERMException:  # it would exit with 0
        raise SystemExit(128 + signal.SIGTERM) from None
    except (NonFiniteError, BackendMismatch) as error:
        raise RunError(str(error)) from error
    except MisconfigurationException as error:
        message = " ".join(str(error).split())
        if "could not find the monitored key" in message:
            listed = message.partition("returned metrics")[2].partition("HINT")[0]
            logged = re.findall(r"'([^']+/[^']+)'", listed)
            message = unknown("monitor.metric", settings["monitor"]["metric"], logged)
        raise ConfigError(message) from error
