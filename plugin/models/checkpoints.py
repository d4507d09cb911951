"""Resumable `.ckpt` files: what is kept in them, and getting a model out of them."""

import pickle
import struct
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from sparselight.datamodules.encoding import input_differences
from sparselight.datamodules.splits.record import SplitRecord

from ..nn.torch_modules import COMPILED_CHILD
from ..utils import nested
from .origins import seem_related
from .storage import Description, ModelFileError, check_version, write_model
from .upgrade import upgrade_description

FORMAT_VERSION = 1
KEY = "sparselight"
# What `torch.load` raises for a file that is cut short, not its own, or unsafe.
TORCH_LOAD_ERRORS = (
    RuntimeError,
    EOFError,
    LookupError,
    ValueError,
    pickle.PickleError,
    struct.error,
)

_WRAPPERS = (nn.parallel.DistributedDataParallel, nn.DataParallel)


def uncompiled_name(key: str) -> str:
    """A name without the part that `torch.compile` puts in."""
    return ".".join(part for part in key.split(".") if part != COMPILED_CHILD)


def unwrapped_name(model: nn.Module, key: str) -> str:
    """A state key without the parts that `torch.compile` and DDP put in."""
    kept = []
    holder: Any = model
    for part in key.split("."):
        if part != COMPILED_CHILD and not (part == "module" and isinstance(holder, _WRAPPERS)):
            kept.append(part)
        holder = getattr(holder, part, None)
    return ".".join(kept)


def find_network(model: nn.Module, ignoring: Iterable[nn.Parameter] = ()) -> tuple[str, Any]:
    """The key prefix and builder arguments of the built network that has all of the parameters.

    `ignoring` are those that serve training alone, as a loss's do.
    """
    everything = set(map(id, model.parameters())) - set(map(id, ignoring))
    for name, module in model.named_modules():
        if "built_from" in vars(module) and set(map(id, module.parameters())) == everything:
            return unwrapped_name(model, f"{name}.".lstrip(".")), module.built_from
    return "", None


def model_in(checkpoint: Mapping[str, Any]) -> tuple[dict[str, Any], Description]:
    note = checkpoint.get(KEY, {})
    prefix = note.get("prefix", "")
    state = {uncompiled_name(key): value for key, value in checkpoint["state_dict"].items()}
    return {k.removeprefix(prefix): v for k, v in state.items() if k.startswith(prefix)}, note


def read_checkpoint(path: Path) -> dict[str, Any]:
    try:
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    except FileNotFoundError:
        raise ModelFileError(f"{path} does not exist") from None
    except (OSError, *TORCH_LOAD_ERRORS) as error:
        raise ModelFileError(
            f"{path} is truncated, is not a checkpoint, or holds objects that are unsafe to load"
        ) from error
    if not isinstance(checkpoint, dict) or not isinstance(checkpoint.get("state_dict"), dict):
        raise ModelFileError(f"{path} is not a Lightning checkpoint: it has no state_dict")
    check_version(path, checkpoint.get(KEY, {}).get("format_version", 1), FORMAT_VERSION)
    if KEY in checkpoint:
        upgrade_description(checkpoint[KEY])
    return checkpoint


def export(
    checkpoints: Sequence[Path], output: Path, half: bool = False, *, overwrite: bool = False
) -> Description:
    """Write one checkpoint's model, or the mean of several. Counters come from the first."""
    first = _Source.read(checkpoints[0])
    state, description = first.state, first.description
    # Tied keys share a tensor, which must be summed once and stay shared.
    places = {key: (v.data_ptr(), v.shape, v.stride()) for key, v in _floats(state).items()}
    owners = {place: key for key, place in places.items()}
    totals = nested.copy(nested.cast({key: state[key] for key in owners.values()}, torch.float64))
    for path in checkpoints[1:]:
        other = _Source.read(path)
        _check_can_average(first, other)
        description = _with_samples_of(description, other.description)
        nested.add(totals, {key: other.state[key] for key in totals})
    nested.map_leaves(lambda total: total.div_(len(checkpoints)), totals)
    write_model(
        output,
        state | {k: totals[owners[p]] for k, p in places.items()},
        description,
        half,
        overwrite=overwrite,
    )
    return description


class _Source(NamedTuple):
    """A checkpoint to export. `folders` are the one that it is in, and any that its run named."""

    path: Path
    state: dict[str, Any]
    description: Description
    folders: set[Path]

    @staticmethod
    def read(path: Path) -> "_Source":
        checkpoint = read_checkpoint(path)
        states = (s for s in (checkpoint.get("callbacks") or {}).values() if isinstance(s, dict))
        written_to = {Path(str(state["dirpath"])) for state in states if state.get("dirpath")}
        return _Source(path, *model_in(checkpoint), {path.resolve().parent, *written_to})


def _check_can_average(first: _Source, other: _Source) -> None:
    def both(key: str) -> list[Any]:
        return [source.description.get(key) for source in (first, other)]

    pair = f"{other.path} and {first.path}"
    shapes = [{k: v.shape for k, v in _floats(s.state).items()} for s in (first, other)]
    if any(one != two for one, two in (shapes, both("network"), both("classes"))):
        raise ModelFileError(f"{pair} differ in their network or classes")
    if any(len({repr(own) for own in both(key) if own}) > 1 for key in ("decoder", "heads")):
        raise ModelFileError(f"{pair} differ in their targets or scales")
    if all(origins := both("origin")):
        is_related = origins[0] == origins[1]
    else:
        is_related = seem_related(first.state, other.state, bool(first.folders & other.folders))
    if not is_related:
        raise ModelFileError(
            f"{pair} are not of one run, so their mean would be no trained network; average the "
            "checkpoints of one run, or of runs that start from one model="
        )
    if differences := input_differences(*both("encoding")):
        raise ModelFileError(f"{pair} were trained on other input: {'; '.join(differences)}")


def _with_samples_of(description: Description, other: Description) -> Description:
    """A mean has been trained on every sample that one of its checkpoints has."""
    own, others = ((d.get("encoding") or {}).get("samples") for d in (description, other))
    if not others or own == others:
        return description
    record = SplitRecord.from_plain(others)
    record = SplitRecord.from_plain(own).including(record) if own else record
    encoding = (description.get("encoding") or other["encoding"]) | {"samples": record.to_plain()}
    return description | {"encoding": encoding}


def _floats(state: Mapping[str, Any]) -> dict[str, Tensor]:
    return {k: v for k, v in state.items() if isinstance(v, Tensor) and v.is_floating_point()}
