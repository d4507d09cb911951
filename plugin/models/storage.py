"""`model.safetensors`: weights, and the plain description that rebuilds their network."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ..network.builder import build_network, build_untrusted
from ..utils import nested
from ..utils.files import check_output, write_bytes
from ..utils.randomness import OwnGenerator
from .checkpoints import is_checkpoint, model_in, read_checkpoint
from .description import DESCRIBED, Description, describe_trained
from .errors import ModelFileError, check_version
from .packaged_models import model_file, packaged_names
from .state_keys import state_under, unwrapped_state
from .units import with_units
from .upgrade import upgrade_description

FORMAT_VERSION = 1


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
        path: of a `model.safetensors` file, or of a checkpoint. Or `"aerial"`, the packaged model.
        device: where to put the network.
        trust: let the file's spec import modules, by `_target_` or by an entry point.
        into: a module to load the weights into, for one that was not built from a spec.
    """
    network, description = rebuild(Path(path).expanduser(), trust, into)
    network = with_units(network, description)
    vars(network).update(classes=description["classes"])
    return network.to(device).eval()


def save_model(
    task: nn.Module,
    path: str | Path,
    *,
    data: Any = None,
    half: bool = False,
    overwrite: bool = False,
) -> None:
    """Write a model file, as `sparselight train` does, for `Predictor` and the commands.

    Args:
        task: a task with its trained network. A classifier may also be any LightningModule, or
            the network alone.
        path: of the file, such as `model.safetensors`.
        data: the datamodule that it was trained on, which says how input is prepared and names
            the classes. A task that was fitted on a datamodule knows both already.
        half: store float16 weights.
        overwrite: replace the file if it exists.
    """
    path, description = Path(path).expanduser(), describe_trained(task, data)
    check_output(path, overwrite)
    state = state_under(description["prefix"], unwrapped_state(task, task.state_dict()))
    write_model(path, state, description, half, overwrite=overwrite)


def rebuild(
    path: Path, trust: bool, into: nn.Module | None = None
) -> tuple[nn.Module, Description]:
    """The network as it was trained, in evaluation mode, and what its file says about it."""
    weights, description = read_model(path)
    into = build_described(description, path, trust) if into is None else into
    weights = _for_module(into, weights)
    try:
        into.load_state_dict(weights)
    except RuntimeError as error:
        cause = " ".join(str(error).split())[:300]
        raise ModelFileError(f"the weights of {path} do not fit the network: {cause}") from error
    _tie(into, weights)
    return into.eval(), description


def build_described(description: Description, path: Path | str, trust: bool) -> nn.Module:
    """Build the untrained network of the file at `path`."""
    arguments = description["network"]
    if not isinstance(arguments, dict):
        raise ModelFileError(
            f"{path} has weights but no network spec, since its network did not come from "
            "build_network. In Python, pass into=your_module. For the commands, register the "
            "module with register_layer, and build the network from that name"
        )
    try:
        with OwnGenerator():
            return (build_network if trust else build_untrusted)(**arguments)
    except (ValueError, TypeError) as error:
        advice = _advice_on_modules(description, error)
        raise ModelFileError(f"cannot rebuild the network of {path}: {error}{advice}") from error


def read_model(path: Path) -> tuple[dict[str, Tensor], Description]:
    """Read the weights and the description of a model file or a checkpoint."""
    from safetensors import SafetensorError, safe_open  # the operators alone need only torch

    path = model_file(path)
    if path.is_dir():
        raise ModelFileError(
            f"{path} is a folder; name the model file, as in {path / 'model.safetensors'}"
        )
    try:
        if is_checkpoint(path):
            return model_in(read_checkpoint(path))
        with safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            if metadata.get("producer") != "sparselight":
                raise ModelFileError(
                    f"{path} is a safetensors file, but sparselight did not write it"
                )
            check_version(path, int(metadata["format_version"]), FORMAT_VERSION)
            weights = {key: file.get_tensor(key) for key in file.offset_keys()}
        weights |= {alias: weights[key] for alias, key in json.loads(metadata["tied"]).items()}
        described = {key: json.loads(metadata[key]) for key in DESCRIBED if key in metadata}
        if missing := [key for key in DESCRIBED if key not in upgrade_description(described)]:
            raise KeyError(missing[0])
        return weights, described
    except ModelFileError:
        raise
    except OSError as error:
        is_name = str(path) == path.stem
        known = f". The packaged models are: {', '.join(packaged_names())}" * is_name
        raise ModelFileError(f"cannot open the model file {path}: {error}{known}") from error
    except (SafetensorError, ValueError, LookupError, AttributeError, RecursionError) as error:
        raise ModelFileError(f"{path} is truncated or not a model file ({error})") from error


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
    metadata = {key: json.dumps(description.get(key)) for key in DESCRIBED}
    metadata |= {"producer": "sparselight", "format_version": str(FORMAT_VERSION), "format": "pt"}
    write_bytes(path, save(weights, metadata | {"tied": json.dumps(tied)}), overwrite=overwrite)


def first_non_finite(state: Mapping[str, Any]) -> str | None:
    floats = ((k, v) for k, v in state.items() if isinstance(v, Tensor) and v.is_floating_point())
    return next((key for key, tensor in floats if not tensor.isfinite().all()), None)


def _for_module(module: nn.Module, weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """Take a task's `network.` off the keys, if the module is that network and not the task."""
    inner = state_under("network.", weights)
    return inner if inner.keys() == module.state_dict().keys() else weights


def _advice_on_modules(description: Description, error: Exception) -> str:
    if "unknown layer" not in str(error) or not description["modules"]:
        return ""
    modules = ",".join(map(str, description["modules"]))[:200]
    return (
        f". It was trained with your own {modules}: add --config-dir FOLDER or imports={modules} "
        "to the command, or in Python import that first"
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
