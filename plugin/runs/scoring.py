"""Scoring a saved model on data that is prepared as its training's was."""

import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from pytorch_lightning import LightningDataModule, Trainer
from torch import nn

from sparselight.datamodules import DataKind, FileData
from sparselight.datamodules.batching.loading import suited_to
from sparselight.datamodules.sources.folder_structure import SPLITS
from sparselight.datamodules.sources.splitter import Splitter
from sparselight.datamodules.splits.division import for_scoring
from sparselight.datamodules.splits.record import SplitRecord
from sparselight.datamodules.splits.splitting import chosen_samples
from sparselight.datamodules.stored_splits import (
    DRAWN_BY,
    is_without_record,
    named_splits,
    recorded_splits,
)

from ..callbacks import Confusion, ValuePlots
from ..models.description import Description
from ..models.inference import checked_precision, optimize_for_inference
from ..models.storage import rebuild
from ..prediction.decoders import ClassDecoder, Decoder
from ..prediction.heads import Decoders
from ..prediction.margins import fit_tiles
from ..tasks import Autoencoding, Classification, DataView, Segmentation, Task
from ..tasks.registry import TASKS
from ..tasks.restoring import CODE_ADVICE, drop_absent_code
from ..utils.errors import ConfigError, checking, warn
from ..utils.files import check_output, write_bytes
from ..utils.signatures import accepted
from ..utils.spelling import unknown
from .class_order import in_models_order
from .cluster.ranks import Cluster
from .folder import files
from .parts import as_datamodule
from .progress import CloseBarsOnError
from .splits import has_split, has_targets

# Gives the data, from values that the model recorded or that scoring chooses.
MakeData = Callable[..., Any]

_NO_RECORD = (
    "This model has no record of its samples, and these are not exactly the files that it had. "
    "Any of them that it trained on, and that no named split leaves out, are scored too"
)


class _Scored(NamedTuple):
    """What is scored. Its metrics and tables get its `name`."""

    loader: Any
    name: str
    splits: Sequence[str]
    words: str


def evaluate(
    path: Path,
    make_data: MakeData,
    split: str | None,
    output: Path | None,
    device: str,
    trust: bool,
    overwrite: bool = False,
    precision: str = "float32",
) -> tuple[dict[str, float], str]:
    """Give the metrics under the name of the split that was scored, and words for that split."""
    checked_precision(precision, device)
    if split not in (None, *SPLITS, "all"):
        raise ConfigError(unknown("split", split, (*SPLITS, "all")))
    if output and files.is_run_config(output / files.CONFIG):
        raise ConfigError(f"{output} holds a run, whose metrics this would replace")
    if output:
        check_output(output / files.METRICS, overwrite)
    network, description = rebuild(path, trust)
    _check_task_is_known(description)
    with checking("data"):
        data, may_be_trained_on = _with_models_splits(description, make_data)
        datamodule = as_datamodule(data)
        datamodule.prepare_data()
        datamodule.setup("test" if split in (None, "test") else "fit")
        fit_tiles(data, network)
        is_ours = isinstance(data, DataKind)
        scored = _samples(data, split, may_be_trained_on) if is_ours else _loader(datamodule, split)
    for file in files.split_results(output, scored.name) if output else ():
        check_output(file, overwrite)
    decoders = Decoders.of_model(description, is_ours and data.labels_points, trust)
    task, unscored = _saved_task(network, description, datamodule, decoders, trust)
    if precision == "int8":
        if decoders.main is None:
            raise ConfigError("precision=int8 is for a model that predicts labels or values")
        task.network = optimize_for_inference(network, precision=precision)
    with checking("the model does not fit the data"):
        if not any(has_targets(task, datamodule, name) for name in scored.splits):
            which = scored.words.partition(":")[0]
            raise ConfigError(f"every label of {which} is ignored, so there is nothing to score")
    loader = suited_to(torch.device(device), scored.loader) if is_ours else scored.loader
    if isinstance(decoder := decoders.main, ClassDecoder):
        classes = DataView(datamodule).classes
        loader = in_models_order(loader, classes, decoder.names)
    with tempfile.TemporaryDirectory() as scratch:
        metrics = {
            f"{scored.name}/{key.removeprefix('test/')}": value
            for key, value in _score(task, loader, Path(scratch), device).items()
            if key not in unscored
        }
        if output:
            _keep_results(Path(scratch), output, scored.name, overwrite)
            files.write_metrics(output / files.METRICS, metrics, overwrite)
    return metrics, scored.words


def _keep_results(scratch: Path, output: Path, name: str, overwrite: bool) -> None:
    """Copy the tables and plots, which Lightning's test loop has named after the test."""
    pairs = zip(
        files.split_results(scratch, "test"), files.split_results(output, name), strict=True
    )
    for made, kept in pairs:
        if made.exists():
            write_bytes(kept, made.read_bytes(), overwrite=overwrite)


def _check_task_is_known(description: Description) -> None:
    """Refuse an unregistered task. A plain LightningModule passes: its outputs are logits."""
    if (name := description["unregistered_task"]) and description["task_settings"] is not None:
        raise ConfigError(
            f"the model's task {name} was not registered, so it cannot be scored as in training. "
            "Add @sparselight.register_task(NAME) to it and train or resume; predict works as it is"
        )


def _with_models_splits(description: Description, make_data: MakeData) -> tuple[Any, bool]:
    """Give the data in the model's splits, and whether its training split may be the model's."""
    encoding, classes = description["encoding"] or {}, description["classes"]
    saved = encoding.get("split") or {}
    drawn = {key: saved[key] for key in DRAWN_BY if key in saved}
    data = make_data()
    if not isinstance(data, FileData):
        return (make_data(**drawn) if drawn and "fingerprint" not in saved else data), True
    # A user's own `load` may draw without a record, so only the model's own files are drawn from.
    has_same_files = saved.get("fingerprint") == data.folder.fingerprint
    if not has_same_files:
        drawn = {"val_fraction": 0, "test_fraction": 0, "folds": None, "fold": None}
    record = recorded_splits(data, encoding, classes)
    if record is None and is_without_record(encoding):
        warn(_NO_RECORD)
    data = make_data(classes=classes, published_splits=named_splits(encoding), **drawn)
    data.splitter = Splitter(partial(for_scoring, record or SplitRecord()))
    return data, has_same_files or record is not None


def _samples(data: DataKind, split: str | None, may_be_trained_on: bool) -> _Scored:
    """Choose what to score: by default the test split, or else validation, and never training."""
    train, val, test, _ = data.splits
    if split is None and not (len(val) or len(test)) and may_be_trained_on:
        raise ConfigError(
            "the model has trained on all of this data, so none of it can test the model; "
            "split=train scores it all the same"
        )
    split = split or ("test" if len(test) else "val" if len(val) else "all")
    split, samples = chosen_samples(data.splits, split)
    is_all_new = not (len(val) or (len(train) and may_be_trained_on))
    which = "all of the data" if split == "all" or not (len(train) or len(val)) else None
    return _Scored(
        data.scoring_loader(samples, data.votes),
        "test" if split == "all" and is_all_new else split,
        SPLITS if split == "all" else [split],
        f"{which or f'the {split} split'}: {len(samples):,} sample(s)",
    )


def _loader(data: LightningDataModule, split: str | None) -> _Scored:
    """Choose what to score of a user's own datamodule."""
    split = split or "test"
    if split == "all" or not has_split(data, split):
        raise ConfigError(f"the data has no {split} split; split= chooses train, val or test")
    return _Scored(getattr(data, f"{split}_dataloader")(), split, [split], f"the {split} split")


def _saved_task(
    network: nn.Module,
    description: Description,
    data: LightningDataModule,
    decoders: Decoders,
    trust: bool,
) -> tuple[Task, list[str]]:
    """Make the model's task, and name those of its scores that would not be the model's own."""
    decoder = decoders.main
    kind, classes = _task_class(description, decoder, trust), DataView(data).classes
    if isinstance(decoder, ClassDecoder):
        classes = list(decoder.names)
    if description["task_settings"] is None and kind is Autoencoding:
        warn("The model does not say how its loss was weighted, so the default weights are used")

    saved = dict(description["task_settings"] or {})
    unscored = [] if _keeps_loss(saved, trust) else ["test/objective"]
    for name, head in (saved.get("heads") or {}).items():
        TASKS.get(head.get("type"), may_import=trust)  # so that the task does not import it unasked
        if not _keeps_loss(head, trust):
            unscored += ["test/objective", f"test/{name}/objective"]
    with checking("the model's task"):
        # A user's subclass may have saved settings of its own.
        task = kind(network, **accepted(kind, **saved | {"classes": classes}))
    task.output_decoder = decoder or task.output_decoder
    for name, head in task.heads.items():
        head.output_decoder = decoders.others.get(name) or head.output_decoder
    return task, unscored


def _keeps_loss(settings: dict[str, Any], trust: bool) -> bool:
    if not (has_loss := drop_absent_code(settings, trust)):
        words = "The model's loss is code that is not at hand, so its objective is left out"
        warn(words + CODE_ADVICE)
    return has_loss


def _task_class(description: Description, decoder: Decoder | None, trust: bool) -> type[Task]:
    if name := description["task"]:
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
                callbacks=[Confusion(samples=0, figures=False), ValuePlots(), CloseBarsOnError()],
                plugins=[environment],
                default_root_dir=folder,
                enable_checkpointing=False,
            )
        with checking("the model does not fit the data"):
            results = trainer.test(task, loader, verbose=False)
    return {key: value for result in results for key, value in result.items()}
