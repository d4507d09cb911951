"""The files of a run, and telling them from a user's."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path

from sparselight.datamodules.sources.items import ListedSample

from ...models.checkpoints import read_checkpoint
from ...models.errors import ModelFileError
from ...models.storage import read_model
from ...utils.errors import ConfigError
from ...utils.files import write_bytes
from ...utils.ownership import Writer
from ...utils.result_files import confusion_tables, value_plot
from ...utils.yaml_text import read_yaml
from .provenance import read_provenance

CONFIG = "config.yaml"
METRICS = "metrics.json"
PROVENANCE = "provenance.json"
SPLITS = "splits.csv"
MODEL = "model.safetensors"
CHECKPOINTS = "checkpoints"
LAST = f"{CHECKPOINTS}/last.ckpt"
CONFUSION = "confusion"
EVENTS = "events.out.tfevents.*"


def read_metrics(folder: Path) -> dict[str, float]:
    return dict(json.loads((folder / METRICS).read_bytes()))


def write_metrics(path: Path, metrics: Mapping[str, float], overwrite: bool = False) -> None:
    write_bytes(path, json.dumps(metrics, indent=2).encode(), overwrite=overwrite)


def split_results(folder: Path, split: str) -> list[Path]:
    """The tables and plots that scoring a split may write."""
    return [*confusion_tables(folder / CONFUSION, split), value_plot(folder, split)]


def usual_files(folder: Path) -> list[Path]:
    """What a run with the packaged callbacks writes under fixed names."""
    names = (CONFIG, METRICS, PROVENANCE, SPLITS, MODEL, LAST, f"{CHECKPOINTS}/best.ckpt")
    results = [*split_results(folder, "val"), *split_results(folder, "test")]
    return [*(folder / name for name in names), *results]


def is_run_config(path: Path) -> bool:
    try:
        content = read_yaml(path)
    except (OSError, ConfigError):
        return False
    return isinstance(content, dict) and {"format_version", "network", "task"} <= content.keys()


def _unrecorded_run(folder: Path) -> Iterator[Path]:
    others = [path for path in usual_files(folder) if path.name != CONFIG] + [*folder.glob(EVENTS)]
    # A config by itself may be a user's copy of one.
    if not (is_run_config(folder / CONFIG) and any(path.is_file() for path in others)):
        return
    yield from (folder / CONFIG, *others, *folder.glob("hpc_ckpt_*.ckpt"))
    try:
        states = read_checkpoint(folder / LAST).get("callbacks", {}).values()
    except ModelFileError:
        return
    for state in states:  # checkpoints under names that the config chose
        if isinstance(state, dict) and "best_k_models" in state:
            for name in filter(None, [*state["best_k_models"], state.get("last_model_path")]):
                yield folder / CHECKPOINTS / Path(name).name


def _looks_like_a_runs(path: Path) -> bool:
    if path.name == CONFIG:
        return is_run_config(path)
    if path.name == METRICS:
        return {"parameters", "seconds"} <= read_metrics(path.parent).keys()
    if path.name == PROVENANCE:
        return {"sparselight_git", "headline"} <= read_provenance(path).keys()
    if path.name == SPLITS:
        with path.open("rb") as file:
            return file.readline().decode().strip() == ",".join(ListedSample._fields)
    if path.name == MODEL:
        return bool(read_model(path))
    if path.suffix == ".ckpt":
        return bool(read_checkpoint(path))
    return path.parent.name != CONFUSION or _looks_like_a_table(path)


def _looks_like_a_table(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(20).startswith((b"target \\ pred", b"class,precision", b"target,pred"))


RUN = Writer("run", "choose another hydra.run.dir", _unrecorded_run, _looks_like_a_runs)
