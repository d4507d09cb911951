"""Numbered files of weights, for scripts that have a training loop of their own."""

import io
import re
from pathlib import Path
from typing import Any

import torch
from torch import nn

from ..models import ModelFileError
from ..models.checkpoints import TORCH_LOAD_ERRORS
from ..utils import nested
from ..utils.files import write_bytes

__all__ = ["checkpoint_restore", "checkpoint_save", "is_power2"]


def is_power2(num: int) -> bool:
    """Whether a number is one of 1, 2, 4, 8 and so on.

    Args:
        num: an integer, usually an epoch.
    """
    return int(num) == num > 0 and int(num).bit_count() == 1


def checkpoint_save(
    model: nn.Module, exp_name: str, name2: str, epoch: int, use_cuda: bool = True
) -> None:
    """Write the model's state dictionary to `EXP_NAME-EPOCH-NAME2.pth`, whole or not at all.

    The file of the epoch before is then removed, unless that epoch is a power of 2.

    Args:
        model: any module.
        exp_name: the start of the file's name, which may include folders.
        name2: the end of the file's name.
        epoch: the epoch that has just ended. It is written with nine digits.
        use_cuda: leave the model on the GPU. Otherwise it is left on the CPU.
    """
    write_bytes(
        _numbered_file(exp_name, name2, epoch), to_bytes(model.state_dict()), overwrite=True
    )
    model.to("cuda" if use_cuda else "cpu")
    if not is_power2(epoch - 1):
        _numbered_file(exp_name, name2, epoch - 1).unlink(missing_ok=True)


def checkpoint_restore(
    model: nn.Module, exp_name: str, name2: str, use_cuda: bool = True, epoch: int = 0
) -> int:
    """Load what `checkpoint_save` wrote, here or in SparseConvNet, and print the file's name.

    Args:
        model: the module to load into.
        exp_name, name2: as they were for `checkpoint_save`.
        use_cuda: move the model to the GPU.
        epoch: the epoch to load. 0 stands for the latest, or for none if there is no file.

    Returns:
        The epoch to train next: 1 if nothing was loaded.
    """
    if epoch <= 0:
        epoch = max(_saved_epochs(exp_name, name2), default=-1)
    if epoch >= 0:
        path = _numbered_file(exp_name, name2, epoch)
        weights = load_safely(path)
        print(f"Restore from {path}")
        model.load_state_dict(weights)
    if use_cuda:
        model.cuda()
    return max(epoch, 0) + 1


def to_bytes(value: Any) -> bytes:
    """What `torch.save` writes for `value`, with its tensors on the CPU."""
    buffer = io.BytesIO()  # torch would report a full disk as a broken archive
    torch.save(nested.cast(value, device="cpu"), buffer)
    return buffer.getvalue()


def load_safely(path: Path) -> Any:
    """What `torch.save` wrote, on the CPU, without running any code that the file names."""
    with path.open("rb") as file:
        try:
            return torch.load(file, map_location="cpu", weights_only=True)
        except (OSError, *TORCH_LOAD_ERRORS) as error:
            raise ModelFileError(
                f"{path} is truncated, is not torch's, or holds objects that are unsafe to load"
            ) from error


def _numbered_file(exp_name: str, name2: str, epoch: int) -> Path:
    return Path(f"{exp_name}-{epoch:09d}-{name2}.pth")


def _saved_epochs(exp_name: str, name2: str) -> list[int]:
    """Only digits may stand between the names, or `run` would take the files of `run-2`."""
    start = Path(f"{exp_name}-")
    pattern = re.compile(rf"{re.escape(start.name)}(\d{{9}})-{re.escape(name2)}\.pth")
    matches = (pattern.fullmatch(path.name) for path in start.parent.glob("*.pth"))
    return [int(match[1]) for match in matches if match]
