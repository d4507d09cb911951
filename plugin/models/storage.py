"""`model.safetensors`: weights, and the plain description that rebuilds their network."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ..network.builder import build_network, build_untrusted
from ..utils import nested
from ..utils.errors import ConfigError
from ..utils.files import write_bytes
from ..utils.randomness import OwnGenerator
from .units import with_units
from .upgrade import upgrade_description

FORMAT_VERSION = 1

# What a file says besides its weights, under these keys. Any value may be None.
Description = dict[str, Any]
_DESCRIBED = (
    "network",  # the builder's arguments
    "task",
    "classes",
    "encoding",
    "task_settings",
    "decoder",
    "heads",  # the decoder of each further head
    "modules",  # those that registered users' parts
    "unregistered_task",  # the name of a task's class that has no registered one
)


class ModelFileError(ConfigError):
    """A model or checkpoint file that cannot be used."""


def load_model(
    path: str | Path,
    device: torch.device | str = "cpu",
    *,
    trust: bool = False,
    into: nn.Module | None = None,
) -> Any:
    """Rebuild a saved network, in evaluation mode, with its class names as `classes`.

    A network with real targets gets a last layer that puts its outputs into their units.
    `Predictor` also prepares the input and decodes the output.

    Args:
        path: of a `model.safetensors` file.
        device: where to put the network.
        trust: let the file's spec import modules, by `_target_` or by an entry point.
        into: a module to load the weights into, for one that was not built from a spec.
    """
    network, description = rebuild(Path(path), trust, into)
    network = with_units(network, description)
    vars(network).update(classes=description["classes"])
    return network.to(device).eval()


def rebuild(
    path: Path, trust: bool, into: nn.Module | None = None
) -> tuple[nn.Module, Description]:
    """The network as it was trained, in evaluation mode, and what its file says about it."""
    weights, description = read_model(path)
    if into is None:
        arguments = description["network"]
        if not isinstance(arguments, dict):
            raise ModelFileError(f"{path} has weights but no network spec; pass into=your_module")
        try:
            with OwnGenerator():
                into = (build_network if trust else build_untrusted)(**arguments)
        except (ValueError, TypeError) as error:
            raise ModelFileError(f"cannot rebuild the network of {path}: {error}") from error
    try:
        into.load_state_dict(weights)
    except RuntimeError as error:
        cause = " ".join(str(error).split())[:300]
        raise ModelFileError(f"the weights of {path} do not fit the network: {cause}") from error
    _tie(into, weights)
    return into.eval(), description


def read_model(path: Path) -> tuple[dict[str, Tensor], Description]:
    from safetensors import SafetensorError, safe_open  # the operators alone need only torch

    if path.is_dir():
        raise ModelFileError(
            f"{path} is a folder; name the model file, as in {path / 'model.safetensors'}"
        )
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            if metadata.get("producer") != "sparselight":
                raise ModelFileError(
                    f"{path} is a safetensors file, but sparselight did not write it"
                )
            check_version(path, int(metadata["format_version"]), FORMAT_VERSION)
            weights = {key: file.get_tensor(key) for key in file.offset_keys()}
        weights |= {alias: weights[key] for alias, key in json.loads(metadata["tied"]).items()}
        described = {key: json.loads(metadata[key]) for key in _DESCRIBED if key in metadata}
        if missing := [key for key in _DESCRIBED if key not in upgrade_description(described)]:
            raise KeyError(missing[0])
        return weights, described
    except ModelFileError:
        raise
    except OSError as error:
        raise ModelFileError(f"cannot open the model file {path}: {error}") from error
    except (SafetensorError, ValueError, LookupError, AttributeError, RecursionError) as error:
        advice = "; `sparselight export` converts a checkpoint" if path.suffix == ".ckpt" else ""
        raise ModelFileError(
            f"{path} is truncated or not a model file ({error}){advice}"
        ) from error


def write_model(
    path: Path,
    state: Mapping[str, Any],
    description: Description,
    half: bool = False,
    *,
    overwrite: bool = True,
) -> None:
    """Write compact CPU copies. If one is not finite, raise `ModelFileError` instead."""
    from safetensors.torch import save

    weights: dict[str, Tensor] = {}
    tied, owners = dict[str, str](), dict[object, str]()
    for key, tensor in state.items():
        if isinstance(tensor, Tensor):
            place = (tensor.device, tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype)
            if owners.setdefault(place if tensor.numel() else key, key) == key:
                weights[key] = tensor.detach().clone(memory_format=torch.contiguous_format)
            else:
                tied[key] = owners[place]
    weights = nested.cast(weights, torch.float16 if half else torch.float32, "cpu")
    if key := first_non_finite(weights) or "":
        raise ModelFileError(
            f"{key} is not finite{' in float16' * half}, so {path} was not written"
        )
    metadata = {key: json.dumps(description.get(key)) for key in _DESCRIBED}
    metadata |= {"producer": "sparselight", "format_version": str(FORMAT_VERSION), "format": "pt"}
    write_bytes(path, save(weights, metadata | {"tied": json.dumps(tied)}), overwrite=overwrite)


def first_non_finite(state: Mapping[str, Any]) -> str | None:
    floats = ((k, v) for k, v in state.items() if isinstance(v, Tensor) and v.is_floating_point())
    return next((key for key, tensor in floats if not tensor.isfinite().all()), None)


def check_version(path: Path | str, found: Any, supported: int) -> None:
    if not isinstance(found, int) or not 1 <= found <= supported:
        raise ModelFileError(
            f"{path} has format version {found}, but this sparselight reads up to {supported}; "
            "a newer file needs a newer sparselight"
        )


def _tie(model: nn.Module, weights: Mapping[str, Tensor]) -> None:
    parameters = dict(model.named_parameters(remove_duplicate=False))
    owners: dict[int, nn.Parameter] = {}
    for key, parameter in parameters.items():
        if key in weights:
            holder, _, name = key.rpartition(".")
            setattr(
                model.get_submodule(holder), name, owners.setdefault(id(weights[key]), parameter)
            )
