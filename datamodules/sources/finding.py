"""Telling the data in a folder from its other files."""

from collections.abc import Callable, Sequence
from pathlib import Path

from .listing import without

# Takes lists of names, such as `train.txt`, out of some files. Only a kind that reads text asks.
DropLists = Callable[[Sequence[Path]], list[Path]]


class Finder:
    """Knows the files of one kind of data. This one goes by their suffixes."""

    def __init__(self, suffixes: Sequence[str]) -> None:
        self.suffixes = suffixes

    def accepts(self, path: Path) -> bool:
        return path.suffix.lower() in self.suffixes

    def prepare(self, root: Path) -> None:
        """Fetch the data, if the kind can and the folder lacks it."""

    def data_among(self, root: Path, files: Sequence[Path], drop_lists: DropLists) -> list[Path]:
        """Choose the data among all files under a folder, with a note on those passed over."""
        return without(files, lambda file: not self.accepts(file), "file(s) of other kinds")

    def drop_unlabelled(self, files: Sequence[Path]) -> Sequence[Path]:
        """Drop the files that are known, without reading them, to have nothing to learn from."""
        return files

    def companions(self, path: Path) -> list[Path]:
        """List the other files that are read together with this one."""
        return []

    def is_fork_safe(self, path: Path) -> bool:
        """Whether another process may parse this file."""
        return True

    def advice_on(self, files: Sequence[Path]) -> str:
        """Give the end of the message that none of these files is read."""
        return ""
