"""Parsing many small files on several cores."""

import multiprocessing
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from torch.utils.data import DataLoader

from .cache import Entry

_SECONDS_ALONE = 0.5  # less work than this does not pay for starting processes
_MOST_WORKERS = 16
_FILES_PER_LOT = 32


def entries_of(
    paths: Sequence[Path], entry_of: Callable[[Path], Entry], may_share: Callable[[Path], bool]
) -> Iterator[Entry]:
    """Each path's entry, in order. Other processes make those for which `may_share` holds."""
    started, done = time.monotonic(), 0
    workers = min(torch.get_num_threads(), _MOST_WORKERS)
    # Only a forked process starts quickly, and only Linux forks safely.
    can_fork = sys.platform == "linux" and not multiprocessing.current_process().daemon
    while done < len(paths):
        is_slow = time.monotonic() - started > _SECONDS_ALONE
        if is_slow and can_fork and workers > 1 and len(paths) - done > _FILES_PER_LOT:
            break
        yield entry_of(paths[done])
        done += 1
    else:
        return
    attempts: Any = _Attempts(paths[done:], entry_of, may_share)
    # A generator of its own leaves the run's random numbers as they are.
    lots = DataLoader(
        attempts,
        _FILES_PER_LOT,
        num_workers=workers,
        collate_fn=unchanged,
        multiprocessing_context="fork",
        generator=torch.Generator(),
    )
    made = (entry for lot in lots for entry in lot)
    for path, entry in zip(paths[done:], made, strict=True):
        yield entry or entry_of(path)


class _Attempts:
    """None for a file that is left to the main process, which also raises any error itself."""

    def __init__(
        self,
        paths: Sequence[Path],
        entry_of: Callable[[Path], Entry],
        may_share: Callable[[Path], bool],
    ) -> None:
        self.paths, self.entry_of, self.may_share = paths, entry_of, may_share

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> Entry | None:
        try:
            return self.entry_of(self.paths[index]) if self.may_share(self.paths[index]) else None
        except Exception:
            return None


def unchanged(item: Any) -> Any:
    """A `collate_fn` that keeps a DataLoader from turning arrays into tensors."""
    return item
