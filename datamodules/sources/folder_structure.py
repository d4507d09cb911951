"""The split and the class of each file, from patterns, lists or the layout of its folder."""

import fnmatch
import re
import unicodedata
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from ..core.errors import DataError, note
from ..formats.guards import broken
from ..formats.hdf5 import HDF5_SUFFIXES
from ..splits.naming import overlay
from ..splits.record import SPLITS as SPLITS
from .split_lists import LIST_SUFFIXES, ListMatcher

_SPLIT_WORDS = {
    "train": "train training tra",
    "val": "val valid validation",
    "test": "test testing tes t10k",
}
_SPLIT_OF = {word: split for split, words in _SPLIT_WORDS.items() for word in words.split()}

Patterns = Mapping[str, str | Sequence[str] | None]


class Source(NamedTuple):
    path: Path
    split: str | None
    folder: str | None  # the class that its folder names
    named: str | None = None  # the split whose pattern the user gave for it


def arrange(
    root: Path,
    files: Sequence[Path],
    patterns: Patterns,
    published: Patterns,
    indexes: Sequence[Path],
) -> list[Source]:
    """Give each file its split and its class.

    The data's own splits are the `published` ones, or else the layout's, or else those of lists
    among `indexes`. Each of the user's `patterns` replaces the split of its name.
    """
    parts = [path.relative_to(root).parts or (path.name,) for path in files]
    named, own = _Choice(root, parts), _Choice(root, parts)
    for split in SPLITS:
        for pattern in listed_patterns(patterns.get(split)):
            if not named.add_pattern(split, pattern):
                raise DataError(f"the pattern data.{split}={pattern!r} matches no file in {root}")
        for pattern in listed_patterns(published.get(split)):
            own.add_pattern(split, pattern)  # a download may hold only a part of what was published
    depth, splits = _split_level(parts, must_be_whole=not any([*named.splits, *own.splits]))
    if not any(own.splits) and not any(splits):
        open_splits = [split for split in SPLITS if not patterns.get(split)]
        unused = [path for path in indexes if path.resolve() not in named.lists]
        for split, path in _split_lists(unused, open_splits).items():
            if own.add_list(split, path):
                note(f"The {split} split is the one listed in {path}")
    splits = overlay(own.splits if any(own.splits) else splits, named.splits)
    sources = []
    for path, names, chosen, given in zip(files, parts, splits, named.splits, strict=True):
        folders = [name for level, name in enumerate(names[:-1]) if level != depth]
        sources.append(Source(path, chosen, class_name(folders[0]) if folders else None, given))
    return sources


def listed_patterns(given: str | Sequence[str] | None) -> list[str]:
    return [str(one) for one in ([given] if isinstance(given, str | int) else given or ())]


def split_in(name: str) -> str | None:
    """The split that a word of this name stands for: `X_train`, `digits.tes`, `t10k-images`."""
    found = [_SPLIT_OF[word] for word in re.split(r"[^a-z0-9]+", name.lower()) if word in _SPLIT_OF]
    return found[-1] if found else None


def split_named(word: str, path: Path, line: int | None = None) -> str | None:
    """The split that a table's cell names; None if the cell is empty."""
    if word and word.lower() not in _SPLIT_OF:
        raise broken(path, f"expected the split train, val or test, got {word[:40]!r}", line)
    return _SPLIT_OF.get(word.lower())


def class_name(name: str) -> str:
    """macOS stores accents apart from their letters, and other systems joined."""
    return unicodedata.normalize("NFC", name)


def natural_key(name: str) -> list[Any]:
    parts = re.split(r"([0-9]{1,18})", class_name(name))
    return [[int(part) if index % 2 else part for index, part in enumerate(parts)], name]


def _split_level(
    parts: Sequence[tuple[str, ...]], must_be_whole: bool
) -> tuple[int | None, list[str | None]]:
    """A level names splits only if it does so for every file: "train" may be a class."""
    levels: dict[int | None, list[str | None]] = {
        depth: [_SPLIT_OF.get(p[depth].lower()) if depth < len(p) - 1 else None for p in parts]
        for depth in range(max(map(len, parts)) - 1)
    }
    levels[None] = [_split_of_file(names[-1]) for names in parts]
    for depth, splits in levels.items():
        if all(splits) and ("train" in splits or depth is not None):
            return depth, splits
    for splits in levels.values():
        if "train" in splits and {"val", "test"} & set(splits):
            if not must_be_whole:
                return None, [None if split == "train" else split for split in splits]
            raise DataError(
                f"{Path(*parts[splits.index(None)])} is in no split, though other files are; "
                "move it, or give patterns as data.train, data.val and data.test"
            )
    return None, [None] * len(parts)


def _split_of_file(name: str) -> str | None:
    """HDF5 comes in numbered parts, as `ply_data_train0.h5`. Elsewhere `test1` is a mere name."""
    is_part = name.lower().endswith(HDF5_SUFFIXES)
    return split_in(re.sub(r"[0-9]+(\.\w+)$", r"\1", name) if is_part else name)


def _split_lists(indexes: Sequence[Path], wanted: Sequence[str]) -> dict[str, Path]:
    lists: dict[str, Path] = {}
    for path in indexes:
        words = re.split(r"[^a-z0-9]+", path.stem.lower())
        # One named `train_val` joins two splits.
        named = {_SPLIT_OF[word] for word in words if word in _SPLIT_OF}
        split = named.pop() if len(named) == 1 else None
        if split is not None and split in wanted and lists.setdefault(split, path) != path:
            raise DataError(
                f"both {lists[split]} and {path} may list the {split} split; "
                f"choose the lists, as in data.{split}={path.name}"
            )
    return lists


class _Choice:
    """The split of each file, as patterns and lists are added."""

    def __init__(self, root: Path, parts: Sequence[tuple[str, ...]]) -> None:
        self.root, self.parts = root, parts
        self.names = [class_name("/".join(names)).lower() for names in parts]
        self.splits: list[str | None] = [None] * len(parts)
        self.lists: set[Path] = set()

    def add_pattern(self, split: str, pattern: str) -> bool:
        """One that matches no data file may name a list. False if nothing was found."""
        wanted = class_name(pattern).lower()
        rows = [row for row, name in enumerate(self.names) if fnmatch.fnmatchcase(name, wanted)]
        if rows or not wanted.endswith(LIST_SUFFIXES):
            return self._add(split, rows)
        places = (self.root / pattern, Path(pattern).expanduser())
        return any(self.add_list(split, place) for place in places if place.is_file())

    def add_list(self, split: str, path: Path) -> bool:
        self.lists.add(path.resolve())
        return self._add(split, self._matcher.rows_in(path))

    @cached_property
    def _matcher(self) -> ListMatcher:
        return ListMatcher(self.parts)

    def _add(self, split: str, rows: Sequence[int]) -> bool:
        for row in rows:
            if self.splits[row] not in (None, split):
                raise DataError(
                    f"{self.names[row]} matches both data.{self.splits[row]} and data.{split}"
                )
            self.splits[row] = split
        return bool(rows)
