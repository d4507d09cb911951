"""What a model file or a checkpoint says besides its weights: its network, task and data."""

import copy
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import nn

from sparselight.datamodules.encoding import input_differences
from sparselight.datamodules.splits.record import SplitRecord

from ..nn.torch_modules import uncompiled
from ..utils.errors import DataError
from ..utils.registry import users_modules
from .plain_state import plain
from .state_keys import unwrapped_name
from .units import ToUnits

# Plain values under the keys of `DESCRIBED`. Any value may be None.
Description = dict[str, Any]
DESCRIBED = (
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


def describe(model: nn.Module, data: Any = None) -> Description:
    """Describe a task or any other module. `prefix` is where its network lies in its state.

    Args:
        data: what it is trained on. A task that has been trained knows that itself.
    """
    is_task = hasattr(model, "saved_description")
    task: Any = model
    prefix, network = _find_network(model, task.loss_parameters() if is_task else ())
    description = dict.fromkeys(DESCRIBED) | {
        "prefix": prefix,
        "network": network,
        "unregistered_task": type(model).__name__,
        "classes": class_names(model, data) or None,
        "modules": users_modules(),
    }
    description |= task.saved_description() if is_task else {}
    description["encoding"] = description["encoding"] or encoding_of(data)
    return dict(plain(description))


def describe_trained(model: nn.Module, data: Any = None) -> Description:
    """Describe a module that a user hands over, and refuse what would give a wrong model."""
    if not isinstance(model, nn.Module):
        raise TypeError(f"expected a task or a network, got {type(model).__name__}")
    if any(isinstance(part, ToUnits) for part in model.modules()):
        raise TypeError(
            "this network came from load_model, which has added a layer for its targets' units; "
            "use its file, or give it to a Regression task first"
        )
    trained_on = getattr(getattr(model, "_trainer", None), "datamodule", None)
    description = describe(model, trained_on if data is None else data)
    if data is not None and (changes := other_input(description["encoding"], data)):
        raise DataError(f"the task was trained on other input than this data gives: {changes}")
    return description


def network_copy(model: nn.Module, description: Description) -> nn.Module:
    """Copy the network that `description` is of, in float32 and in evaluation mode."""
    network = uncompiled(model)
    path = description["prefix"] or "network." * hasattr(network, "saved_description")
    for name in filter(None, path.split(".")):
        network = uncompiled(getattr(network, name))
    return copy.deepcopy(network).to("cpu", torch.float32).eval()


def class_names(*holders: Any) -> list[str] | None:
    """The `classes` of the first module or datamodule that has a list of them."""
    for holder in holders:
        if isinstance(names := getattr(holder, "classes", None), list | tuple):
            return [str(name) for name in names]
    return None


def encoding_of(data: Any) -> Any:
    """How a datamodule makes a network's input, as plain values; None if it does not say."""
    encoding = getattr(data, "encoding", None)
    if not callable(encoding):
        return None
    class_names(data)  # this loads it, which settles what is found from the data
    return plain(encoding())


def other_input(encoding: Any, data: Any) -> str:
    """Say how a datamodule prepares its input otherwise than `encoding`. Empty if it does not."""
    return "; ".join(input_differences(encoding, encoding and encoding_of(data), of_reading=False))


def with_samples_of(encoding: Any, other: Any) -> Any:
    """Add the samples in another encoding's record, for a model that has been trained on both."""
    own, others = ((each or {}).get("samples") for each in (encoding, other))
    if not others or own == others:
        return encoding
    record = SplitRecord.from_plain(others)
    record = SplitRecord.from_plain(own).including(record) if own else record
    return (encoding or other) | {"samples": record.to_plain()}


def _find_network(
    model: nn.Module, ignoring: Iterable[nn.Parameter]
) -> tuple[str, Mapping[str, Any] | None]:
    """Give the key prefix and builder arguments of the built network that has all parameters.

    `ignoring` are those that serve training alone, as a loss's do.
    """
    everything = set(map(id, model.parameters())) - set(map(id, ignoring))
    for name, module in model.named_modules():
        if "built_from" in vars(module) and set(map(id, module.parameters())) == everything:
            return unwrapped_name(model, f"{name}.".lstrip(".")), vars(module)["built_from"]
    return "", None
