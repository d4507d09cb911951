"""Base classes that suit the `Trainer` of `pytorch_lightning` and that of `lightning`.

The two packages are copies of one library, and each Trainer accepts only subclasses of its own
classes. So where `lightning` is installed too, our classes derive from both.
"""

import importlib
import inspect
from typing import TYPE_CHECKING, Any

from lightning_utilities.core import rank_zero as rank_zero_module
from pytorch_lightning import Callback, LightningDataModule, LightningModule
from pytorch_lightning.plugins.io import TorchCheckpointIO

__all__ = ["Callback", "LightningDataModule", "LightningModule", "TorchCheckpointIO"]


class _OfAttachedTrainer:
    """A method that both packages define. It is that of the package whose Trainer is attached.

    A Trainer takes a hook for overridden if its code is not that of its own package.
    """

    def __init__(self, usual: Any, twin: Any, twins_trainer: type) -> None:
        self.usual, self.twin, self.twins_trainer = usual, twin, twins_trainer

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        state = getattr(instance, "__dict__", {})
        trainer = state.get("_trainer", state.get("trainer"))  # of a module, or of a datamodule
        method = self.twin if isinstance(trainer, self.twins_trainer) else self.usual
        return method.__get__(instance, owner)


def _joined(usual: type, twin: type, twins_trainer: type) -> type:
    """Make a subclass of one class from each package."""
    members: dict[str, Any] = {"__module__": __name__}
    for name in dir(usual):
        own, other = (inspect.getattr_static(base, name, None) for base in (usual, twin))
        are_methods = inspect.isfunction(own) and inspect.isfunction(other)
        if are_methods and own is not other and not name.startswith("_"):
            members[name] = _OfAttachedTrainer(own, other, twins_trainer)
    return type(usual.__name__, (usual, twin), members)


def _import_twin() -> Any:
    """Import `lightning.pytorch`, or give None. Both packages' notes stay with their logger."""
    shared: Any = rank_zero_module
    log = shared.log  # each package sets it as it is imported
    try:
        return importlib.import_module("lightning.pytorch")
    except ImportError:
        return None
    finally:
        shared.log = log


if not TYPE_CHECKING and (twin := _import_twin()):
    Callback = _joined(Callback, twin.Callback, twin.Trainer)
    LightningModule = _joined(LightningModule, twin.LightningModule, twin.Trainer)
    LightningDataModule = _joined(LightningDataModule, twin.LightningDataModule, twin.Trainer)
    TorchCheckpointIO = _joined(TorchCheckpointIO, twin.plugins.TorchCheckpointIO, twin.Trainer)
