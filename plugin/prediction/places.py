"""What writing tables and writing scans share: where a file may go, and the progress bar."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from tqdm import tqdm

from ..utils.errors import ConfigError
from ..utils.files import WriteError


def would_replace(target: Path, protected: set[Path]) -> bool:
    is_in_a_scans_folder = not protected.isdisjoint(target.resolve().parents)
    return target.resolve() in protected or (is_in_a_scans_folder and target.exists())


def check_place(target: Path, protected: set[Path]) -> None:
    if would_replace(target, protected):
        raise ConfigError(f"output: writing {target.resolve()} would replace an input")
    if target.is_dir():
        raise WriteError(f"cannot write {target}: a folder has that name")
    folder = next(parent for parent in target.absolute().parents if parent.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK | os.X_OK):
        raise WriteError(f"cannot write {target}: {folder} is not a folder that can be written to")


def with_progress(files: Sequence[Path]) -> Iterable[Path]:
    progress: Iterable[Path] = tqdm(files, "Predicting", unit="file", delay=1, leave=False)
    return progress
