"""Checkpoints that are safe to load, and a model file that is fit to share."""

import io
import warnings
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import LightningModule, Trainer

from ..models import checkpoints
from ..models.errors import ModelFileError
from ..models.origins import origin_of
from ..models.plain_state import Conversion, lost_type, plain, restorable, restore
from ..models.state_keys import unwrapped_name, unwrapped_state
from ..models.storage import first_non_finite, write_model
from ..utils import nested
from ..utils.files import write_bytes
from ..utils.lightning_bases import Callback, TorchCheckpointIO


class Sanitation(Callback):
    """Cleans every checkpoint, and keeps `model.safetensors` equal to the best one.

    Checkpoints lose their config objects and their compile or DDP prefixes, and load with
    `weights_only=True`. Files are replaced whole, and never by weights that are not finite. State
    such as a `deque` or an array is restored on resuming; what could not be is an error on saving.

    Args:
        path: of the model file. By default it goes into the trainer's log folder.
        half: store float16 weights, unless one of them overflows that.
    """

    def __init__(self, path: str | Path | None = None, half: bool = False) -> None:
        self.path, self.half = path, half
        self._has_model = False
        self._hook: Any = None
        self._origin: str | None = None

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        folder = trainer.log_dir or trainer.default_root_dir
        self._path = Path(self.path or Path(folder, "model.safetensors"))
        self._has_model = trainer.ckpt_path is not None and self._path.exists()
        # Ours, or the default one of either Lightning package. A user's own plugin stays.
        if issubclass(_CleanCheckpoints, type(trainer.strategy.checkpoint_io)):
            trainer.strategy.checkpoint_io = _CleanCheckpoints(self, trainer)
        if stage == "fit":
            self._origin = origin_of(pl_module)
        if self._hook is not None:
            self._hook.remove()
        module: Any = pl_module
        self._hook = module.register_load_state_dict_pre_hook(_restore_prefixes)

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self._hook.remove()

    def on_load_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        self._origin = checkpoint.get(checkpoints.KEY, {}).get("origin")

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        best = getattr(trainer.checkpoint_callback, "best_model_path", None)
        if trainer.is_global_zero and not (self._has_model or (best and self._path.exists())):
            self.write_model(clean(trainer, {"state_dict": pl_module.state_dict()}))

    def write_model(self, checkpoint: dict[str, Any]) -> None:
        """Write the model file now.

        Args:
            checkpoint: a cleaned one, whose network it is to hold.
        """
        state, description = checkpoints.model_in(checkpoint)
        # Weights that overflow float16 are kept as they are, or an older epoch's file would stay.
        half = self.half and not first_non_finite(nested.cast(dict(state), torch.float16, "cpu"))
        try:
            write_model(self._path, state, description, half)
            self._has_model = True
        except ModelFileError as error:
            warnings.warn(str(error), stacklevel=1)


def clean(trainer: Trainer, checkpoint: dict[str, Any]) -> dict[str, Any]:
    module = trainer.lightning_module
    state = unwrapped_state(module, checkpoint["state_dict"])
    conversions: list[Conversion] = []
    cleaned = {
        # No run is restored from its hyperparameters.
        key: plain(value)
        if key.endswith("hyper_parameters")
        else restorable(value, conversions, (key,))
        for key, value in (checkpoint | {"state_dict": state}).items()
        if not key.endswith("hparams_type")
    }
    data = getattr(trainer, "datamodule", None)
    note = cleaned.get(checkpoints.KEY) or checkpoints.note_on(module, data)
    return cleaned | {checkpoints.KEY: note | {"conversions": conversions}}


class _CleanCheckpoints(TorchCheckpointIO):
    def __init__(self, callback: Sanitation, trainer: Trainer) -> None:
        self.callback, self.trainer = callback, trainer

    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None
    ) -> None:
        if key := first_non_finite(checkpoint["state_dict"]):
            warnings.warn(f"{key} is not finite, so {path} was not written", stacklevel=1)
            return
        checkpoint = clean(self.trainer, checkpoint)
        checkpoint[checkpoints.KEY]["origin"] = self.callback._origin
        if "://" in str(path):
            super().save_checkpoint(checkpoint, path, storage_options)
        else:
            buffer = io.BytesIO()  # torch would report a full disk as a broken archive
            torch.save(checkpoint, buffer)
            write_bytes(Path(path), buffer.getbuffer(), overwrite=True)
        if str(path) == getattr(self.trainer.checkpoint_callback, "best_model_path", None):
            self.callback.write_model(checkpoint)

    def load_checkpoint(self, path: Any, *arguments: Any, **options: Any) -> dict[str, Any]:
        checkpoint = super().load_checkpoint(path, *arguments, **options)
        note = checkpoint.get(checkpoints.KEY)
        if note and "conversions" not in note:
            saved = checkpoint.get("callbacks", {})
            in_use = [callback.state_key for callback in getattr(self.trainer, "callbacks", [])]
            _refuse_lost_state(path, {key: saved[key] for key in in_use if key in saved})
        restored: dict[str, Any] = restore(checkpoint, (note or {}).get("conversions", []))
        return restored


def _refuse_lost_state(path: Any, callbacks: dict[str, Any]) -> None:
    """Older checkpoints of version 1 hold a type's name in place of state that was not plain."""
    for name, state in callbacks.items():
        if lost := lost_type(state):
            raise ModelFileError(
                f"{path} lacks a {lost} of the state of {name}; go on without that callback"
            )


def _restore_prefixes(module: torch.nn.Module, state: dict[str, Any], *_: Any) -> None:
    for key in module.state_dict():
        if (stored := unwrapped_name(module, key)) != key and stored in state:
            state[key] = state.pop(stored)
