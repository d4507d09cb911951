"""A task's arguments as a checkpoint or a model file records them, and made from that again."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NoReturn

import torch
from torch.optim import lr_scheduler

from ..models.plain_state import lost_type, plain
from ..recipe import Recipe
from ..utils.errors import ConfigError, warn
from .losses import is_registered_loss
from .metrics import is_plain
from .muon import KernelMuon

_OPTIMIZERS = {**vars(torch.optim), "KernelMuon": KernelMuon}
CODE_ADVICE = "; --config-dir or imports= finds a registered name, and trust=true a _target_"


@dataclass(frozen=True)
class Absent:
    """Stands for code that a checkpoint could not hold. The task predicts all the same."""

    argument: str

    def __call__(self, *_: Any, **__: Any) -> NoReturn:
        raise ConfigError(
            f"the checkpoint does not hold the task's {self.argument}, which is code of your own; "
            f"pass {self.argument}= to load_from_checkpoint"
        )


def bound(make: Any) -> Any:
    """Give `partial(CLASS, **arguments)` for a class that LightningCLI has bound in its own way."""
    if isinstance(make, partial) and make.args and isinstance(make.args[-1], type):
        return partial(make.args[-1], **make.keywords)
    return make


def record_training(optimizer: Any, scheduler: Any, recipe: Recipe) -> dict[str, Any]:
    """Record how a task is trained. Only torch's classes and ours are named."""
    return {
        "optimizer": _recorded(optimizer, _OPTIMIZERS),
        "scheduler": scheduler and _recorded(scheduler, vars(lr_scheduler)),
        "recipe": vars(recipe),
    }


def training_arguments(record: Mapping[str, Any] | None) -> dict[str, Any]:
    """Undo `record_training`. An older checkpoint has no such record."""
    if not record:
        return {}
    optimizer = _factory("optimizer", record, _OPTIMIZERS, torch.optim.Optimizer)
    scheduler = _factory("scheduler", record, vars(lr_scheduler), lr_scheduler.LRScheduler)
    return {"optimizer": optimizer, "scheduler": scheduler, "recipe": record["recipe"]}


def drop_absent_code(settings: dict[str, Any], trust: bool) -> bool:
    """Remove the loss and the metrics that cannot be made here. False if the loss is among them."""
    for name, entry in list((settings.get("metrics") or {}).items()):
        if not (is_plain(entry) or (trust and isinstance(entry, dict))):
            warn(f"The metric {name} is code that is not at hand, so it is left out{CODE_ADVICE}")
            del settings["metrics"][name]
    if is_registered_loss(settings.get("loss"), trust):
        return True
    settings["loss"] = None
    return False


def _recorded(make: Callable[..., Any], known: Mapping[str, Any]) -> dict[str, Any]:
    kind, arguments = make, {}
    if isinstance(make, partial) and not make.args:
        kind, arguments = make.func, make.keywords
    name = getattr(kind, "__name__", "")
    is_recordable = known.get(name) is kind and not lost_type(plain(arguments))
    return {"type": name, **arguments} if is_recordable else {"type": None}


def _factory(argument: str, record: Mapping[str, Any], known: Mapping[str, Any], base: type) -> Any:
    if record[argument] is None:
        return None
    arguments = dict(record[argument])
    kind = known.get(str(arguments.pop("type")))
    is_known = isinstance(kind, type) and issubclass(kind, base)
    return partial(kind, **arguments) if kind and is_known else Absent(argument)
