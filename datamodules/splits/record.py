"""Which samples a model trained, validated and was tested on."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from ..core.errors import DataError
from .digests import DIGEST_LETTERS

# Of two splits that one sample has been in, the earlier here counts.
SPLITS = ("train", "val", "test")

_LETTERS = {"train": "t", "val": "v", "test": "s", None: "-"}
_SPLIT_OF_LETTER = {letter: split for split, letter in _LETTERS.items()}


class SampleId(NamedTuple):
    """The digests by which a sample is known again.

    Attributes:
        content: of its points or pixels, so the same under any name and in any file.
        file: of its file's bytes, so the same whatever settings that is read with.
        name: of its file's path under the data's folder.
        row: its place in the file.
    """

    content: str
    file: str
    name: str
    row: int


class Strip(NamedTuple):
    """The part of a training scan that validates, as shares of its points along an axis."""

    axis: int
    start: float
    stop: float

    @staticmethod
    def usual(share: float) -> "Strip":
        return Strip(0, 1 - share, 1.0)

    def __str__(self) -> str:
        return f"{self.start:.0%} to {self.stop:.0%} along {'xy'[self.axis]}"


@dataclass(frozen=True)
class SplitRecord:
    """The split of each sample. It holds digests, and no name or path.

    Attributes:
        samples: each one with its split.
        strips: by their content, the training scans of which a strip validates.
    """

    samples: Sequence[tuple[SampleId, str]] = ()
    strips: Mapping[str, Strip] = field(default_factory=dict)

    def recognise(self, ids: Sequence[SampleId]) -> list[tuple[SampleId, str] | None]:
        """Find each sample in the record: its id there and its split, or None for a new one."""
        by_content, by_file, by_name = self._indexes
        found = [by_content.get(id.content) or by_file.get((id.file, id.row)) for id in ids]
        # An edited sample has the name of one that is gone. Other data may have the same names by
        # chance, so names count only where most of the samples are known by their content.
        present = {entry[0].content for entry in found if entry}
        namesakes = {
            place: entry
            for place, id in enumerate(ids)
            if found[place] is None
            and (entry := by_name.get((id.name, id.row)))
            and entry[0].content not in present
        }
        if len(namesakes) <= len(present):
            for place, entry in namesakes.items():
                found[place] = entry
        return found

    @cached_property
    def names(self) -> set[str]:
        """The digests of the files' names."""
        return {id.name for id, _ in self.samples}

    def including(self, earlier: "SplitRecord") -> "SplitRecord":
        """Add what a model had been trained and validated on before it came to these samples."""
        own = self._indexes[0]
        added = [
            (id, split)
            for id, split in earlier.samples
            if (split == "val" and id.content not in own)
            or (split == "train" and own.get(id.content, (id, None))[1] != "train")
        ]
        whole = {
            id.content
            for record in (self, earlier)
            for id, split in record.samples
            if split == "train" and id.content not in record.strips
        }
        strips = {**earlier.strips, **self.strips}
        kept = {
            content: strip
            for content, strip in strips.items()
            if content not in whole and earlier.strips.get(content, strip) == strip
        }
        return SplitRecord([*self.samples, *added], kept)

    def to_plain(self) -> dict[str, Any]:
        """The record for a model file. `files` is one text, which stays quick to copy and save."""
        strips = {content: list(strip) for content, strip in self.strips.items()}
        return {"files": " ".join(_file_entries(self.samples)), "strips": strips}

    @staticmethod
    def from_plain(plain: Mapping[str, Any]) -> "SplitRecord":
        try:
            samples = [entry for text in plain["files"].split() for entry in _samples_in(text)]
            strips = {
                content: Strip((0, 1).index(axis), float(start), float(stop))
                for content, (axis, start, stop) in plain["strips"].items()
            }
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            raise DataError(f"the model's record of its splits is damaged: {error!r}") from error
        return SplitRecord(samples, strips)

    @cached_property
    def _indexes(self) -> tuple[dict[Any, tuple[SampleId, str]], ...]:
        entries = sorted(self.samples, key=lambda entry: -SPLITS.index(entry[1]))
        return (
            {entry[0].content: entry for entry in entries},
            {(entry[0].file, entry[0].row): entry for entry in entries},
            {(entry[0].name, entry[0].row): entry for entry in entries},
        )


def _file_entries(samples: Iterable[tuple[SampleId, str]]) -> Iterator[str]:
    """Give `FILE,NAME,LETTERS,CONTENTS` for each file, with a letter for the split of each row."""
    files: dict[tuple[str, str, int], dict[int, tuple[str, str]]] = {}
    seen = Counter[tuple[str, str, int]]()  # a file that was read in two ways gets two entries
    for id, split in samples:
        seen[id.file, id.name, id.row] += 1
        key = (id.file, id.name, seen[id.file, id.name, id.row])
        files.setdefault(key, {})[id.row] = (id.content, split)
    for (file, name, _), rows in files.items():
        letters = (_LETTERS[rows[row][1] if row in rows else None] for row in range(max(rows) + 1))
        contents = (rows[row][0] for row in sorted(rows))
        yield ",".join([file, name, "".join(letters), "".join(contents)])


def _samples_in(entry: str) -> Iterator[tuple[SampleId, str]]:
    file, name, letters, contents = entry.split(",")
    splits = enumerate(_SPLIT_OF_LETTER[letter] for letter in letters)
    rows = [(row, split) for row, split in splits if split]
    starts = range(0, len(contents), DIGEST_LETTERS)
    for (row, split), start in zip(rows, starts, strict=True):
        yield SampleId(contents[start : start + DIGEST_LETTERS], file, name, row), split
