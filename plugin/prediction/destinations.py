"""What writing tables and writing scans share: where a file may go, and the progress bar."""

import hashlib
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from tqdm import tqdm

from ..utils.errors import ConfigError
from ..utils.files import check_output

_LONGEST_NAME = 255  # bytes, on most file systems


@dataclass(frozen=True)
class Outputs:
    """The rules for the files that a command writes. By default a name that is taken is refused.

    Attributes:
        overwrite: replace an existing output.
        skip_existing: keep an existing output, and leave out the work that would make it.
        inputs: files and folders that are never replaced, by `_identities`.
    """

    overwrite: bool = False
    skip_existing: bool = False
    inputs: frozenset[object] = frozenset()

    def __post_init__(self) -> None:
        if self.overwrite and self.skip_existing:
            raise ConfigError("give overwrite=true or skip_existing=true, not both")

    def protecting(self, inputs: Iterable[Path]) -> "Outputs":
        return replace(self, inputs=self.inputs.union(*map(_identities, inputs)))

    def is_input(self, path: Path) -> bool:
        """Whether a path leads to an input, or to a file in a folder that is one scan."""
        places = [path, *path.resolve().parents] if os.path.exists(path) else [path]
        return any(not self.inputs.isdisjoint(_identities(place)) for place in places)

    def check(self, path: Path) -> None:
        """Refuse a path that may not be written and may not be skipped."""
        if self.is_input(path):
            raise ConfigError(f"output: writing {path.resolve()} would replace an input")
        if not self.skips(path):
            check_output(path, self.overwrite)

    def skips(self, path: Path) -> bool:
        return self.skip_existing and os.path.isfile(path)


def _identities(path: Path) -> set[object]:
    """Its real path, and its inode, which also finds it on a disk that ignores case."""
    found: set[object] = {path.resolve()}
    with suppress(OSError):
        if (status := path.stat()).st_ino:
            found.add((status.st_dev, status.st_ino))
    return found


def name_with(name: str, ending: str) -> str:
    """Add an ending to a file's name. One that gets too long is cut, and a digest keeps it unique.

    >>> name_with("a.xyz", ".ply"), len(name_with("a" * 255, ".png"))
    ('a.xyz.ply', 255)
    """
    whole = os.fsencode(name)
    if len(whole) + len(ending) <= _LONGEST_NAME:
        return name + ending
    ending = f"-{hashlib.sha256(whole).hexdigest()[:8]}{ending}"
    return whole[: _LONGEST_NAME - len(ending)].decode(errors="ignore") + ending


def names_a_file(path: Path) -> bool:
    """Whether a path has an extension and is no folder. `run_0.5` has none."""
    return any(map(str.isalpha, path.suffix)) and not path.is_dir()


def with_progress(files: Sequence[Path]) -> Iterator[Path]:
    """Show a bar on a terminal. A delayed one would stay in the lines that are printed past it."""
    is_hidden = len(files) < 2 or None
    yield from tqdm(files, "Predicting", unit="file", leave=False, disable=is_hidden)
