"""Resumable `.ckpt` files: what is kept in them, and getting a model out of them."""

import pickle
import struct
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ..nn.torch_modules import COMPILED_CHILD
from ..utils import nested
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
    upgrade_description(checkpoint.get(KEY, {}))
    return checkpoint


def export(
    checkpoints: Sequence[Path], output: Path, half: bool = False, *, overwrite: bool = False
) -> Description:
    """Write one checkpoint's model, or the mean of several. Counters come from the first."""
    state, description = model_in(read_checkpoint(checkpoints[0]))
    # Tied keys share a tensor, which must be summed once and stay shared.
    places = {key: (v.data_ptr(), v.shape, v.stride()) for key, v in _floats(state).items()}
    owners = {place: key for key, place in places.items()}
    totals = nested.copy(nested.cast({key: state[key] for key in owners.values()}, torch.float64))
    for path in checkpoints[1:]:
        other, its_description = model_in(read_checkpoint(path))
        shapes = [{k: v.shape for k, v in _floats(s).items()} for s in (state, other)]
        same = (its_description.get(k) == description.get(k) for k in ("network", "classes"))
        if shapes[0] != shapes[1] or not all(same):
            raise ModelFileError(f"{path} and {checkpoints[0]} differ in their network or classes")
        decoders = (d.get("decoder") for d in (description, its_description))
        if len({repr(decoder) for decoder in decoders if decoder}) > 1:
            raise ModelFileError(f"{path} and {checkpoints[0]} differ in their targets or scales")
        nested.add(totals, {key: other[key] for key in totals})
    nested.map_leaves(lambda total: total.div_(len(checkpoints)), totals)
    write_model(
        output,
        state | {k: totals[owners[p]] for k, p in places.items()},
        description,
        half,
        overwrite=overwrite,
    )
    return description


def _floats(state: Mapping[str, Any]) -> dict[str, Tensor]:
    return {k: v for k, v in state.items() if isinstance(v, Tensor) and v.is_floating_point()}
