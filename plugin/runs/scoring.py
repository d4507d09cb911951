"""Scoring a saved model on data that is prepared as its training's was."""

import logging
import tempfile
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import torch
from pytorch_lightning import LightningDataModule, Trainer
from torch import nn

from sparselight.datamodules import DataKind, FileData
from sparselight.datamodules.layout import SPLITS
from sparselight.datamodules.loading import pinned_for
from sparselight.datamodules.splitting import chosen_samples

from ..callbacks import Confusion, ValuePlots
from ..models.storage import Description, rebuild
from ..prediction.decoders import ClassDecoder, Decoder, saved_decoder
from ..prediction.margins import fit_tiles
from ..tasks import Autoencoding, Classification, DataView, Segmentation, Task
from ..tasks.losses import is_registered_loss
from ..tasks.metrics import is_plain
from ..tasks.task import TASKS
from ..utils.errors import ConfigError, checking
from ..utils.ownership import claim
from ..utils.signatures import accepted
from ..utils.spelling import unknown
from . import folder as files
from .assemble import as_datamodule
from .cluster import Cluster
from .progress import CloseBarsOnError
from .splits import has_split, has_targets

# Gives the data, from values that the model recorded or that scoring chooses.
MakeData = Callable[..., Any]

_ADVICE = "; --config-dir or imports= finds a registered name, and trust=true a _target_"


class _Scored(NamedTuple):
    loader: Any
    splits: Sequence[str]
    words: str


def evaluate(
    path: Path,
    make_data: MakeData,
    split: str | None,
    output: Path | None,
    device: str,
    trust: bool,
) -> tuple[dict[str, float], str]:
    """The metrics, under `test/` whichever split it is, and words for what was scored."""
    if split not in (None, *SPLITS, "all"):
        raise ConfigError(unknown("split", split, (*SPLITS, "all")))
    if output and files.is_run_config(output / files.CONFIG):
        raise ConfigError(f"{output} holds a run, whose metrics this would replace")
    with ExitStack() as held:
        folder = (output or Path(held.enter_context(tempfile.TemporaryDirectory()))).absolute()
        # Each task of a job that runs this scores everything, and they take turns to write.
        own = held.enter_context(claim(folder, files.SCORING, wait=True))
        written = [folder / files.METRICS, *files.split_results(folder, "test")]
        own.check(written)
        network, description = rebuild(path, trust)
        data = _with_models_splits(description, make_data)
        datamodule = as_datamodule(data)
        with checking("data"):
            datamodule.prepare_data()
            datamodule.setup("test" if split in (None, "test") else "fit")
            fit_tiles(data, network)
            is_ours = isinstance(data, DataKind)
            scored = _samples(data, split) if is_ours else _loader(datamodule, split)
        decoder = saved_decoder(description, is_ours and data.labels_points, trust)
        task, unscored = _saved_task(network, description, datamodule, decoder, trust)
        with checking("the model does not fit the data"):
            if not any(has_targets(task, datamodule, name) for name in scored.splits):
                which = scored.words.partition(":")[0]
                raise ConfigError(
                    f"every label of {which} is ignored, so there is nothing to score"
                )
        own.reserve(written)
        loader = pinned_for(torch.device(device), scored.loader) if is_ours else scored.loader
        metrics = _score(task, loader, folder, device)
        metrics = {key: value for key, value in metrics.items() if key not in unscored}
        files.write_metrics(folder / files.METRICS, metrics)
    return metrics, scored.words


def _with_models_splits(description: Description, make_data: MakeData) -> Any:
    """The training data is split as it was. Other files are not split by a draw."""
    drawn = dict((description["encoding"] or {}).get("split") or {})
    fingerprint = drawn.pop("fingerprint", None)
    data = make_data()
    if not isinstance(data, FileData):
        return make_data(**drawn) if drawn and fingerprint is None else data
    if fingerprint != data.fingerprint:
        drawn = {"val_fraction": 0, "test_fraction": 0, "folds": None, "fold": None}
    return make_data(classes=description["classes"], **drawn)


def _samples(data: DataKind, split: str | None) -> _Scored:
    split, samples = chosen_samples(data.splits, split)
    which = "all of the data" if split == "all" else f"the {split} split"
    loader = data.scoring_loader(samples, data.votes)
    splits = SPLITS if split == "all" else [split]
    return _Scored(loader, splits, f"{which}: {len(samples):,} sample(s)")


def _loader(data: LightningDataModule, split: str | None) -> _Scored:
    """Of a user's own datamodule."""
    split = split or "test"
    if split == "all" or not has_split(data, split):
        raise ConfigError(f"the data has no {split} split; split= chooses train, val or test")
    return _Scored(getattr(data, f"{split}_dataloader")(), [split], f"the {split} split")


def _saved_task(
    network: nn.Module,
    description: Description,
    data: LightningDataModule,
    decoder: Decoder | None,
    trust: bool,
) -> tuple[Task, list[str]]:
    """The task, and the names of those of its scores that would not be the model's own."""
    kind, classes = _task_class(description, decoder, trust), DataView(data).classes
    if isinstance(decoder, ClassDecoder):
        numbers = [str(number) for number in range(len(decoder.names))]
        if classes not in (None, numbers, list(decoder.names)):
            listed = (
                f"{', '.join(classes or ())[:200]}, and the model {', '.join(decoder.names)[:200]}"
            )
            _warn(f"The data has the classes {listed}; they are matched by their numbers")
        classes = list(decoder.names) if classes in (None, numbers) else classes
    if description["task_settings"] is None and kind is Autoencoding:
        _warn("The model does not say how its loss was weighted, so the default weights are used")

    # A user's subclass may have saved settings of its own.
    settings, unscored = accepted(kind, **description["task_settings"] or {}), []
    if not is_registered_loss(settings.get("loss"), trust):
        _warn(
            "The model's loss is code that is not at hand, so its objective is left out" + _ADVICE
        )
        settings["loss"], unscored = None, ["test/objective"]
    for name, entry in list((settings.get("metrics") or {}).items()):
        if not (is_plain(entry) or (trust and isinstance(entry, dict))):
            _warn(f"The metric {name} is code that is not at hand, so it is left out" + _ADVICE)
            del settings["metrics"][name]
    with checking("the model's task"):
        task = kind(network, **accepted(kind, classes=classes), **settings)
    task.output_decoder = decoder or task.output_decoder
    return task, unscored


def _task_class(description: Description, decoder: Decoder | None, trust: bool) -> type[Task]:
    name = description["task"]
    # Older files have whatever name a user's class gave itself.
    if name in TASKS.entries or (name and description["modules"] is not None):
        kind: type[Task] = TASKS.get(name, may_import=trust)
        return kind
    if decoder is None or isinstance(decoder, ClassDecoder):
        return Segmentation if decoder is not None and decoder.per_point else Classification
    raise ConfigError("the model's task was not registered, so it cannot be scored; predict works")


def _score(task: Task, loader: Any, folder: Path, device: str) -> dict[str, float]:
    place = torch.device(device)
    with Cluster().for_lightning() as environment:
        with checking("device"):
            trainer = Trainer(
                accelerator=place.type,
                devices=1 if place.index is None or place.type == "cpu" else [place.index],
                logger=False,
                callbacks=[Confusion(samples=0), ValuePlots(), CloseBarsOnError()],
                plugins=[environment],
                default_root_dir=folder,
                enable_checkpointing=False,
            )
        with checking("the model does not fit the data"):
            results = trainer.test(task, loader, verbose=False)
    return {key: value for result in results for key, value in result.items()}


def _warn(message: str) -> None:
    logging.getLogger("sparselight").warning(message)
