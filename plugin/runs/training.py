"""One run in this process: train, score the best checkpoint, and fill the run folder."""

import re
import signal
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from lightning_fabric.utilities.exceptions import MisconfigurationException
from pytorch_lightning import LightningDataModule, LightningModule, Trainer, seed_everything
from pytorch_lightning.callbacks import WeightAveraging
from pytorch_lightning.loggers import TensorBoardLogger
from pytorch_lightning.utilities.exceptions import SIGTERMException

from sparselight.datamodules.lightning import kind_of

from ..callbacks import NonFiniteError
from ..profiling import BackendMismatch
from ..tasks import Task
from ..utils.errors import ConfigError, RunError
from ..utils.ownership import claim
from ..utils.project import import_user_code
from ..utils.spelling import unknown
from .assemble import assemble
from .bookkeeping import Bookkeeping
from .cluster.destination import Destination
from .cluster.ranks import Cluster
from .config import RunConfig, flatten
from .folder import files
from .folder.provenance import USUAL_HEADLINE
from .keys import suggesting_keys
from .resumption import Resumption
from .splits import has_split
from .trainer import make_trainer

_NO_HYPERPARAMETER = re.compile(
    r"(callbacks|logger|inspect|monitor|network\.(blocks|layers))\b.*|.*\._target_"
    r"|format_version|resume|project|imports|trust"
)


def train(config: RunConfig, destination: Destination, cluster: Cluster) -> dict[str, float] | None:
    """The run's metrics; None on any rank but the first."""
    started, folder = time.perf_counter(), destination.folder
    continues = config.resume is not None and Path(config.resume).resolve() == folder.resolve()
    with cluster.for_lightning() as environment, ExitStack() as held:
        held.enter_context(suggesting_keys(config))
        with cluster.together():
            own = held.enter_context(claim(folder, files.RUN)) if cluster.is_first else None
            if own is not None:
                own.notes = destination.notes
            resumption = Resumption.of(config)
            bookkeeping = Bookkeeping(own, continues)
            held.callback(bookkeeping.record_events)
            import_user_code(config.imports, config.project)
        seed_everything(config.seed, verbose=False)
        config, data, task = assemble(config, resumption, cluster)
        with cluster.together():
            trainer = make_trainer(config, folder, task, data, environment, bookkeeping)
            headline = task.headline if isinstance(task, Task) else USUAL_HEADLINE
            bookkeeping.begin(trainer, config, headline)
            bookkeeping.list_splits(kind_of(data))

        with _explaining(config):
            checkpoint = resumption.path if resumption else None
            trainer.fit(task, datamodule=data, ckpt_path=checkpoint, weights_only=True)
            logged = trainer.callback_metrics
            metrics = {k: float(value) for k, value in logged.items() if k.startswith("train/")}
            metrics |= _score_best(trainer, task, data, config.test)
        if not cluster.is_first:
            return None
        metrics["parameters"] = sum(parameter.numel() for parameter in task.parameters())
        metrics["seconds"] = time.perf_counter() - started
        _log_hyperparameters(trainer, config, metrics, headline)
        files.write_metrics(folder / files.METRICS, metrics, overwrite=True)
        return metrics


def _score_best(
    trainer: Trainer, task: LightningModule, data: LightningDataModule, test: bool
) -> dict[str, float]:
    trainer.strategy.barrier()  # the first rank may still be writing
    # A checkpoint's weights are the averaged ones, which the callback would swap out for the test.
    owner: Any = trainer
    owner.callbacks = [c for c in owner.callbacks if not isinstance(c, WeightAveraging)]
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
    trainer: Trainer, config: RunConfig, metrics: Mapping[str, float], headline: Sequence[str]
) -> None:
    values = {
        key.removeprefix("choices."): value if isinstance(value, int | float) else str(value)
        for key, value in flatten(config.to_plain())
        if not _NO_HYPERPARAMETER.fullmatch(key)
    }
    wanted = {f"{split}/{name}" for split in ("val", "test") for name in headline}
    wanted |= {config.monitor.metric, "parameters", "seconds"}
    shown = {key: value for key, value in metrics.items() if key in wanted}
    for logger in trainer.loggers:
        if isinstance(logger, TensorBoardLogger):
            logger.log_hyperparams(values, shown, max(trainer.global_step - 1, 0))
        else:
            logger.log_hyperparams(values)
        logger.finalize("success")


@contextmanager
def _explaining(config: RunConfig) -> Iterator[None]:
    try:
        yield
    except SIGTERMException:  # it would exit with 0
        raise SystemExit(128 + signal.SIGTERM) from None
    except (NonFiniteError, BackendMismatch) as error:
        raise RunError(str(error)) from error
    except RuntimeError as error:
        if "InvalidCxxCompiler" in str(error):
            raise RunError("compile=true needs a C++ compiler, and torch found none") from error
        if not str(error).startswith("Early stopping conditioned"):
            raise
        raise ConfigError(" ".join(str(error).split())) from error
    except MisconfigurationException as error:
        message = " ".join(str(error).split())
        if "could not find the monitored key" in message:
            listed = message.partition("returned metrics")[2].partition("HINT")[0]
            logged = re.findall(r"'([^']+/[^']+)'", listed)
            message = unknown("monitor.metric", config.monitor.metric, logged)
        raise ConfigError(message) from error
