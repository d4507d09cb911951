"""Choosing the folder of a run or a sweep: a new one, a named one, or a requeued job's own."""

import hashlib
import itertools
import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from ...utils.ownership import Writer, read_record
from .ranks import Cluster
from .slurm import current_job


class Destination(NamedTuple):
    """A folder, and what its record should note so that a requeued job finds it again."""

    folder: Path
    notes: dict[str, Any]
    is_requeued: bool = False


@contextmanager
def choosing(
    wanted: str, pattern: str, writer: Writer, words: Sequence[str], cluster: Cluster
) -> Iterator[Destination]:
    """The first process chooses for all. A folder that it made is removed again if it stays empty.

    Args:
        wanted: the folder that the config names.
        pattern: that setting as it was written, with any `${now:...}` in it.
        writer: whose record tells which job wrote a folder.
        words: the command line, which tells one job's commands apart.
    """
    folder, notes = Path(os.path.abspath(wanted)), _job_notes(words)
    earlier, is_new = None, False
    with cluster.together():
        if cluster.is_first:
            earlier = _before_requeue(folder, pattern, writer, notes)
            if earlier is None:
                folder, is_new = _make(folder, "${now:" in pattern and "%S" in pattern)
    chosen, is_requeued = cluster.share([str(earlier or folder), earlier is not None])
    try:
        yield Destination(Path(chosen), notes, is_requeued)
    finally:
        if is_new:
            with suppress(OSError):
                folder.rmdir()


def _make(folder: Path, is_named_by_the_second: bool) -> tuple[Path, bool]:
    """Making a folder is atomic, so two commands of one second cannot both get the same."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    for number in itertools.count(1):
        candidate = folder if number == 1 else folder.with_name(f"{folder.name}_{number}")
        try:
            candidate.mkdir()
        except FileExistsError:
            if is_named_by_the_second:
                continue
            if not candidate.is_dir():
                raise
            return candidate, False
        break
    return candidate, True


def _job_notes(words: Sequence[str]) -> dict[str, Any]:
    if (job := current_job()) is None:
        return {}
    command = hashlib.sha256(json.dumps(list(words)).encode()).hexdigest()[:16]
    return {"job": {"id": job.id, "restarts": job.restarts, "command": command}}


def _before_requeue(
    folder: Path, pattern: str, writer: Writer, notes: dict[str, Any]
) -> Path | None:
    """The folder in which an earlier start of this job ran this command."""
    now = notes.get("job")
    if not now or not now["restarts"]:
        return None
    candidates = [folder]
    if "${now:" in pattern:
        levels = len(Path(pattern[pattern.index("${now:") :]).parts)
        candidates = sorted(folder.parents[levels - 1].glob("/".join("*" * levels)))
    for candidate in candidates:
        with suppress(OSError):  # a file, or another user's folder
            then = (read_record(candidate, writer) or {}).get("job")
            is_same = then and (then["id"], then["command"]) == (now["id"], now["command"])
            if then and is_same and then["restarts"] < now["restarts"]:
                return candidate
    return None
