"""A task from its checkpoint alone."""

import inspect
import io
import os
from collections.abc import Callable, Mapping
from typing import Any

import fsspec
import torch

from ..models import checkpoints
from ..models.description import Description
from ..models.errors import ModelFileError
from ..models.state_keys import uncompiled_name, unwrapped_name
from ..models.storage import build_described
from ..utils.signatures import accepted
from .registry import TASKS
from .restoring import Absent, drop_absent_code, training_arguments

_OBJECTS = ("network", "optimizer", "scheduler", "recipe")  # hyperparameters cannot hold these


def load_task(
    base: Any,
    source: Any,
    device: Any,
    trust: bool,
    arguments: Mapping[str, Any],
    by_lightning: Callable[..., Any],
) -> Any:
    """Carry out `base.load_from_checkpoint`. `by_lightning` is Lightning's own way."""
    # A subclass that makes its own network has saved the hyperparameters for that.
    if "network" not in inspect.signature(base.__init__).parameters or "hparams_file" in arguments:
        return by_lightning(source, device, **arguments)
    given = dict(arguments)
    strict = given.pop("strict", None)
    name, checkpoint = _read(source, given.pop("weights_only", None) is not False)
    _, note = checkpoints.model_in(checkpoint)
    kind = _task_class(base, note, name, trust)
    if "network" not in given:
        if note["network"] is None:
            raise ModelFileError(f"{name} has no network spec; pass network=your_module")
        given["network"] = build_described(note, name, trust)

    own = {k: v for k, v in checkpoint.get("hyper_parameters", {}).items() if k not in _OBJECTS}
    saved = _settings(note, trust, given) | training_arguments(note.get("training"))
    task = kind(**accepted(kind, **own | {"classes": note["classes"]} | saved) | given)
    task.on_load_checkpoint(checkpoint)
    state = _state_for(task, checkpoint["state_dict"])
    task.load_state_dict(state, task.strict_loading if strict is None else strict)
    return task.to(device) if isinstance(device, str | torch.device) else task


def _read(source: Any, weights_only: bool) -> tuple[str, dict[str, Any]]:
    if not isinstance(source, str | os.PathLike):
        return "the checkpoint", checkpoints.read_checkpoint("the checkpoint", source, weights_only)
    files, path = fsspec.core.url_to_fs(os.fspath(source))
    content = io.BytesIO(files.cat_file(path))
    return str(source), checkpoints.read_checkpoint(str(source), content, weights_only)


def _task_class(base: Any, note: Description, name: str, trust: bool) -> Any:
    """Choose the class that was saved if it derives from `base`, or else `base` if that fits."""
    if note["unregistered_task"] == base.__name__:
        return base
    saved = TASKS.get(note["task"], may_import=trust) if note["task"] else None
    if note["unregistered_task"] and (saved is None or issubclass(saved, base)):
        own = note["unregistered_task"]
        raise ModelFileError(f"{name} is of your own {own}; call {own}.load_from_checkpoint")
    if saved is None or issubclass(base, saved):
        return base
    if not issubclass(saved, base):
        raise ModelFileError(f"{name} is of the task {saved.__name__}, not {base.__name__}")
    return saved


def _settings(note: Description, trust: bool, given: Mapping[str, Any]) -> dict[str, Any]:
    settings = {k: v for k, v in (note["task_settings"] or {}).items() if k not in given}
    heads = (settings.get("heads") or {}).values()
    for head in heads:
        TASKS.get(head.get("type"), may_import=trust)  # so that the task does not import it unasked
    for argument, own in [("loss", settings), *(("heads", head) for head in heads)]:
        if not drop_absent_code(own, trust):
            own["loss"] = Absent(argument)
    return settings


def _state_for(task: Any, stored: Mapping[str, Any]) -> dict[str, Any]:
    """Give the weights under the task's own keys, without those of a loss that is absent."""
    keys = {unwrapped_name(task, key): key for key in task.state_dict()}
    state = {keys.get(uncompiled_name(key), key): value for key, value in stored.items()}
    return {k: v for k, v in state.items() if k in keys.values() or "loss_terms." not in k}
