"""The classes that any stored config may name by `_target_`.

A package's name does not make a thing harmless: `torch.load` is torch's, and our modules hold `os`.
So a name counts only if it is a class of the expected kind, taken straight from a listed module.
"""

import pkgutil
import re

from ..utils.imports import import_for_good
from ..utils.registry import REGISTRIES

_MODULE, _METRIC = "torch.nn.Module", "torchmetrics.Metric"
_CALLBACK, _TRAINER = "pytorch_lightning.Callback", "pytorch_lightning.Trainer"
_LOGGER = "pytorch_lightning.loggers.Logger"

# Each module, and the base classes of what it may give. What is registered from it counts too.
_BASES = {
    "sparselight.callbacks": [_CALLBACK],
    "sparselight.datamodules": ["pytorch_lightning.LightningDataModule"],
    "sparselight.datamodules.transforms": [],
    "sparselight.nn": [_MODULE],
    "sparselight.tasks": [_MODULE, "torch.optim.Optimizer"],
    "torch.nn": [_MODULE],
    "torch.optim": ["torch.optim.Optimizer"],
    "torch.optim.lr_scheduler": ["torch.optim.lr_scheduler.LRScheduler"],
    "torchmetrics.classification": [_METRIC],
    "torchmetrics.regression": [_METRIC],
    "pytorch_lightning": [_TRAINER],
    "pytorch_lightning.callbacks": [_CALLBACK],
    # The other loggers send a run to a server.
    "pytorch_lightning.loggers": [
        "pytorch_lightning.loggers.CSVLogger",
        "pytorch_lightning.loggers.TensorBoardLogger",
    ],
    "pytorch_lightning.plugins.environments": [
        "pytorch_lightning.plugins.environments.ClusterEnvironment"
    ],
    "pytorch_lightning.strategies": ["pytorch_lightning.strategies.DDPStrategy"],
}
# Its other metrics may download and load networks.
_ALIASES = {"torchmetrics": ["torchmetrics.classification", "torchmetrics.regression"]}


def known_part(target: str) -> type | None:
    """The class that a `_target_` names, if it needs no trust."""
    module, name = re.findall(r"(?s)^(?:(.*)[.:])?(.*)", target)[0]
    for listed in _ALIASES.get(module, [module] * (module in _BASES)):
        part = getattr(import_for_good(listed), name, None)
        if isinstance(part, type) and (_is_one_of(part, *_BASES[listed]) or _is_registered(part)):
            return part
    return None


def writes_files(part: type) -> bool:
    """Whether a known part's arguments may say where files go."""
    return _is_one_of(part, _CALLBACK, _LOGGER, _TRAINER)


def _is_one_of(part: type, *bases: str) -> bool:
    return issubclass(part, tuple(map(pkgutil.resolve_name, bases)))


def _is_registered(part: type) -> bool:
    return any(registry.name_of(part) for registry in REGISTRIES)
