"""Starting a run from trained weights: a model of ours, or another library's checkpoint."""

from collections.abc import Mapping, Sequence
from itertools import accumulate
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from sparselight.datamodules.encoding import input_differences

from ..models.description import Description
from ..models.storage import read_model
from ..nn import Heads
from ..nn.heads import HEAD, MAIN, head_path
from ..nn.torch_modules import is_adapter
from ..prediction.decoders import DECODERS
from ..tasks import Task
from ..utils.errors import ConfigError, warn

SavedDecoders = dict[str, dict[str, Any]]  # by head


def start_from_model(
    network: nn.Module, path: Path, encoding: Any, outputs: Mapping[str, Sequence[str] | None]
) -> SavedDecoders:
    """Load the weights that fit, and give the model's decoders for the heads that are kept.

    A head is kept if it gives the same `outputs` as it did in the model, or some of its classes.
    """
    saved, description = read_model(path)
    if differences := input_differences(description["encoding"], encoding):
        warn(f"{path} was trained on other input: {'; '.join(differences)}")
    decoders = {MAIN: description["decoder"], **(description["heads"] or {})}
    changed = [
        head
        for head, names in outputs.items()
        if names and list(names) != _output_names(description, decoders.get(head), head)
    ]
    fresh = tuple(f"{name}." for head in changed for name in _paths_of(network, head, outputs))
    own, saved = network.state_dict(), _by_plain_key(saved)
    offered = {
        key: saved[plain]
        for plain, key in _by_plain_key({key: key for key in own}).items()
        if plain in saved
    }
    classes, before = outputs.get(MAIN) or [], description["classes"] or []
    fitting = {k: t for k, t in offered.items() if _fits(t, own[k]) and not k.startswith(fresh)}
    if MAIN in changed and set(classes) <= set(before):
        paths = tuple(f"{path}." for path in _paths_of(network, MAIN, outputs))
        head = {key: tensor for key, tensor in offered.items() if key.startswith(paths)}
        # Only a head that has just a row for each class can give some of its rows.
        if all(tensor.shape[:1] == (len(before),) for tensor in head.values()):
            rows = [before.index(name) for name in classes]
            fitting |= {k: t[rows] for k, t in head.items() if _fits(t[rows], own[k])}
    if not fitting.keys() & dict(network.named_parameters()).keys():
        raise ConfigError(f"model: no weight of {path} fits the network")
    _tell_fresh(network.load_state_dict(fitting, strict=False).missing_keys, network, str(path))
    return {head: decoder for head, decoder in decoders.items() if decoder and head not in changed}


def keep_decoders(task: Task, saved: SavedDecoders) -> None:
    """Reuse the saved mean and deviation of each head that is reused."""
    for head, own in {MAIN: task, **task.heads}.items():
        decoder = own.output_decoder
        if head in saved and decoder and saved[head]["type"] == DECODERS.name_of(type(decoder)):
            own.output_decoder = DECODERS.build(saved[head] | {"per_point": decoder.per_point})


def start_from_weights(network: nn.Module, path: str, trust: bool) -> None:
    """Load another library's checkpoint. The spec does not name it, so no model file needs it."""
    adapters: list[Any] = list(filter(is_adapter, network.modules()))
    if len(adapters) != 1:
        raise ConfigError(
            "weights is for a network with one Adapter, as network=compat; "
            "a model of ours is given as model="
        )
    _tell_fresh(adapters[0].load_weights(path, trust=trust), adapters[0].model, path)


def _output_names(description: Description, decoder: Any, head: str) -> list[str] | None:
    names: list[str] | None = (decoder or {}).get("names")
    return names or (description["classes"] if head == MAIN else None)


def _paths_of(network: nn.Module, head: str, heads: Mapping[str, Any]) -> list[str]:
    """Find the modules of one of the task's heads."""
    if (path := head_path(network)) is None:
        return []
    module = network.get_submodule(path)
    if not isinstance(module, Heads):
        return [path]
    names = [name for name in module if (name if name in heads else MAIN) == head]
    return [f"{path}.{name}" for name in names]


def _by_plain_key(state: Mapping[str, Any]) -> dict[str, Any]:
    """Rename keys so that a lone head matches the main one of several."""
    return {key.replace(f"{HEAD}.{MAIN}.", f"{HEAD}.", 1): value for key, value in state.items()}


def _fits(saved: Tensor, own: Any) -> bool:
    return bool(saved.shape == own.shape)


def _tell_fresh(keys: list[str], model: nn.Module, source: str) -> None:
    """Name the layers of these keys, or the largest part around each that took no weight."""
    loaded = [name for name, _ in model.named_parameters() if name not in keys]

    def part_of(key: str) -> str:
        paths = list(accumulate(key.split(".")[:-1], "{}.{}".format)) or [key]
        untouched = (p for p in paths if not any(name.startswith(f"{p}.") for name in loaded))
        return next(untouched, paths[-1])

    if layers := ", ".join(dict.fromkeys(map(part_of, keys))):
        warn(f"These layers start afresh, not from {source}: {layers}")
