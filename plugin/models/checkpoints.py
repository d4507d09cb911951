"""Resumable `.ckpt` files: what is kept in them, and getting a model out of them."""

import pickle
import struct
from collections.abc import Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import IO, Any

import torch
from torch import nn

from .description import DESCRIBED, Description, describe
from .errors import ModelFileError, check_version
from .state_keys import state_under, uncompiled_name
from .upgrade import upgrade_description

FORMAT_VERSION = 1
KEY = "sparselight"
# What `torch.load` raises for a file that is cut short, not its own, or unsafe.
TORCH_LOAD_ERRORS = (
    RuntimeError,
    EOFError,
    LookupError,
    ValueError,
    pickle.PickleError,
    struct.error,
)


def note_on(model: nn.Module, data: Any) -> Description:
    """Make a checkpoint's entry `KEY`."""
    return {"format_version": FORMAT_VERSION} | describe(model, data)


def model_in(checkpoint: Mapping[str, Any]) -> tuple[dict[str, Any], Description]:
    """Give a checkpoint's network weights and its description."""
    note = dict.fromkeys(DESCRIBED) | checkpoint.get(KEY, {})
    state = {uncompiled_name(key): value for key, value in checkpoint["state_dict"].items()}
    return state_under(note.get("prefix") or "", state), note


def is_checkpoint(path: Path) -> bool:
    """Whether torch saved a file, which is then a zip archive."""
    with path.open("rb") as file:
        return file.read(4) == b"PK\x03\x04"


def read_checkpoint(
    path: Path | str, file: IO[bytes] | None = None, weights_only: bool = True
) -> dict[str, Any]:
    """Read a checkpoint onto the CPU. If `file` is given, `path` only names it."""
    try:
        # Given a path, torch would choose the format by its suffix.
        with nullcontext(file) if file else open(path, "rb") as opened:
            checkpoint = torch.load(opened, map_location="cpu", weights_only=weights_only)
    except FileNotFoundError:
        raise ModelFileError(f"{path} does not exist") from None
    except (OSError, *TORCH_LOAD_ERRORS) as error:
        raise ModelFileError(
            f"{path} is truncated, is not a checkpoint, or holds objects that are unsafe to load"
        ) from error
    if not isinstance(checkpoint, dict) or not isinstance(checkpoint.get("state_dict"), dict):
        raise ModelFileError(f"{path} is not a Lightning checkpoint: it has no state_dict")
    check_version(path, checkpoint.get(KEY, {}).get("format_version", 1), FORMAT_VERSION)
    if KEY in checkpoint:
        upgrade_description(checkpoint[KEY])
    return checkpoint
