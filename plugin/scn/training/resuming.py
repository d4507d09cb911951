"""A run's checkpoint: SparseConvNet's two files, and a third with what those lack."""

import hashlib
import random
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.optim import Optimizer

from ...models import ModelFileError
from ...models.plain_state import plain
from ...utils.files import digest_of, writing
from ..checkpoints import load_safely, to_bytes

__all__ = ["resume", "save_checkpoint"]

_EPOCH, _MODEL, _STATE = Path("epoch.pth"), Path("model.pth"), Path("training_state.pth")


def save_checkpoint(model: nn.Module, optimizer: Optimizer, epoch: int) -> None:
    """Record in the current folder that `epoch` has been trained."""
    weights = to_bytes(model.state_dict())
    state = {
        "epoch": epoch,
        "model_digest": hashlib.sha256(weights).hexdigest(),
        "momentum": optimizer.state_dict()["state"],
        "random": _random_state(),
    }
    contents = {_EPOCH: to_bytes(epoch), _MODEL: weights, _STATE: to_bytes(state)}
    # All are written before any is replaced, so a full disk leaves the last checkpoint whole.
    with ExitStack() as stack:
        for path, content in contents.items():
            file = stack.enter_context(writing(path, overwrite=True))
            file.write(content)
            file.flush()


def resume(model: nn.Module, optimizer: Optimizer) -> int:
    """Load the current folder's checkpoint, if there is one. Returns the epoch to train next."""
    if not _EPOCH.is_file():
        return 1
    epoch = load_safely(_EPOCH)
    if not isinstance(epoch, int) or epoch < 0:
        raise ModelFileError(f"{_EPOCH} must hold the number of an epoch, got {epoch!r:.60}")
    print(f"Restarting at epoch {epoch + 1} from {_MODEL} ..")
    model.load_state_dict(load_safely(_MODEL))
    state = load_safely(_STATE) if _STATE.is_file() else {}
    # SparseConvNet, or the user, may have replaced the other two files since.
    if (state.get("epoch"), state.get("model_digest")) == (epoch, digest_of([_MODEL])):
        # The optimizer keeps its settings, which the script may have changed.
        optimizer.load_state_dict(optimizer.state_dict() | {"state": state["momentum"]})
        _set_random_state(state["random"])
    else:
        print(f"There is no {_STATE} for these weights, so the momentum starts from zero")
    return epoch + 1


def _random_state() -> dict[str, Any]:
    """Of every generator that a script's augmentation or dropout may draw from."""
    return {
        "python": random.getstate(),
        "numpy": plain(np.random.get_state(legacy=False)),
        "torch": torch.get_rng_state(),
        "cuda": torch.cuda.get_rng_state() if torch.cuda.is_initialized() else None,
    }


def _set_random_state(state: dict[str, Any]) -> None:
    random.setstate(state["python"])
    np.random.set_state(state["numpy"])
    torch.set_rng_state(state["torch"])
    if state["cuda"] is not None and torch.cuda.is_initialized():
        torch.cuda.set_rng_state(state["cuda"])
