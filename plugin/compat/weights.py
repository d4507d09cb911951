"""Finding a model's state in a checkpoint from elsewhere."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from ..models import ModelFileError
from ..models.checkpoints import TORCH_LOAD_ERRORS

_MOST_NAMED = 3


def load_weights(model: nn.Module, path: Path, trust: bool, optional: Sequence[str]) -> list[str]:
    """See `Adapter.load_weights`."""
    saved, own = dict(_tensors_in(_read(path, trust))), model.state_dict()
    parts = tuple(f"{part}." for part in optional)
    # Torch fills in a batch norm's counter, which its older releases did not have.
    weights = [key for key in own if not key.endswith("num_batches_tracked")]
    prefix = _prefix_of([key for key in weights if not f"{key}.".startswith(parts)], saved, path)
    state = {key.removeprefix(prefix): saved[key] for key in saved if key.startswith(prefix)}
    state = {key: state[key] for key in state if key in own or not f"{key}.".startswith(parts)}
    if unexpected := [key for key in state if key not in own]:
        raise ModelFileError(f"the model has no place for {_some(unexpected)} of {path}")
    resized = [key for key in own if key in state and state[key].shape != own[key].shape]
    for key in resized:
        if state[key].numel() == own[key].numel():
            raise ModelFileError(
                f"{key} is {list(state[key].shape)} in {path} but {list(own[key].shape)} in the "
                "model: the file has another layout, as those of spconv before 2.2 do"
            )
    model.load_state_dict(own | {key: state[key] for key in state if key not in resized})
    return [key for key in weights if key in resized or key not in state]


def _read(path: Path, trust: bool) -> Any:
    try:
        if path.suffix == ".safetensors":
            return load_file(path)
        return torch.load(path, map_location="cpu", weights_only=not trust)
    except OSError as error:
        raise ModelFileError(f"cannot open the weights {path}: {error}") from error
    except (ImportError, AttributeError) as error:
        raise ModelFileError(f"{path} holds an object whose code is missing: {error}") from error
    except (SafetensorError, *TORCH_LOAD_ERRORS) as error:
        advice = "" if trust else ", or holds objects that only trust=true loads"
        raise ModelFileError(f"{path} is truncated or not a checkpoint{advice}") from error


def _tensors_in(value: Any, name: str = "") -> Iterator[tuple[str, Tensor]]:
    """Each tensor in nested mappings, under its keys joined by dots."""
    if isinstance(value, nn.Module):
        value = value.state_dict()
    if isinstance(value, Tensor):
        yield name.removesuffix("."), value
    elif isinstance(value, Mapping):
        for key, part in value.items():
            yield from _tensors_in(part, f"{name}{key}.")


def _prefix_of(needed: list[str], saved: Mapping[str, Tensor], path: Path) -> str:
    """What comes before each of the needed keys in the file."""
    prefixes = {""} | {key[: at + 1] for key in saved for at in range(len(key)) if key[at] == "."}
    lacking = {
        prefix: [key for key in needed if prefix + key not in saved] for prefix in sorted(prefixes)
    }
    whole = [prefix for prefix, keys in lacking.items() if not keys]
    if not whole:
        raise ModelFileError(f"{path} lacks the model's {_some(min(lacking.values(), key=len))}")
    if len(whole) > 1:
        raise ModelFileError(
            f"{path} has the model's state under each of {_some(whole)}; save the one that you want"
        )
    return whole[0]


def _some(keys: list[str]) -> str:
    rest = len(keys) - _MOST_NAMED
    return ", ".join(keys[:_MOST_NAMED]) + (f" and {rest} more" if rest > 0 else "")
