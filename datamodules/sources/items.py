"""The samples of a folder: where each one is, what it is called, and what it belongs with."""

from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ..core.errors import DataError
from ..splits.digests import digest_of_text
from ..splits.division import Division
from ..splits.groups import keys_in_names, sequence_of
from ..splits.record import SampleId
from .cache import Entry
from .folder_structure import Source, class_name
from .sample_table import SampleName, SampleTable


class Item(NamedTuple):
    """One sample: where the cache has it, and what the layout, its file and the table say."""

    source: Source
    entry: Entry
    row: int
    label: str | None
    split: str | None
    table_row: int | None = None

    @property
    def key(self) -> str | None:
        """Its name within the file, or its number if the file has several samples."""
        number = str(self.row) if len(self.entry.labels) > 1 else None
        return self.entry.keys[self.row] or number

    @property
    def digest(self) -> str:
        """Of its content, without its labels and targets."""
        return str(self.entry.facts["digests"][self.row])

    def name_under(self, folder: Path) -> SampleName:
        return SampleName(file_name(self.source.path, folder), self.key)

    def described(self, folder: Path) -> str:
        file, key = self.name_under(folder)
        return file if key is None else f"sample {key} of {file}"


class ListedSample(NamedTuple):
    """A row of a run's list of splits. A scan of which a strip validates has two."""

    split: str
    file: str
    sample: str
    part: str
    digest: str


def file_name(path: Path, folder: Path) -> str:
    return class_name(path.relative_to(folder).as_posix())


def ids_of(items: Sequence[Item], folder: Path) -> list[SampleId]:
    entries = {item.source.path: item.entry for item in items}
    files = {
        path: (digest_of_text(entry.digest), digest_of_text(file_name(path, folder)))
        for path, entry in entries.items()
    }
    return [SampleId(item.digest, *files[item.source.path], item.row) for item in items]


def together_keys(
    items: Sequence[Item], folder: Path, table: SampleTable | None, together: str | None
) -> Sequence[Hashable | None]:
    """Give each sample a key that it shares with those that `data.together` joins it to."""
    if together is None:
        return [None] * len(items)
    if column := table and table.column("writer" if together == "auto" else together):
        keys: list[Any] = [column[item.table_row or 0] for item in items]
    elif together in ("auto", "writer"):
        writers = (item.entry.facts.get("writers") for item in items)
        keys = [own and own[item.row] for item, own in zip(items, writers, strict=True)]
    else:
        names = (item.name_under(folder) for item in items)
        paths = [f"{file}/{key}" if key and together != "folder" else file for file, key in names]
        return keys_in_names(together, paths)
    if together != "auto" and not any(keys):
        raise DataError(f"data.together={together}, but no sample says its {together}")
    if together != "auto" or len(set(keys)) > 1:  # a model of one writer has no other to meet
        return keys
    sequences = {path: sequence_of(path) for path in {item.source.path for item in items}}
    return [sequences[item.source.path] for item in items]


def list_splits(items: Sequence[Item], folder: Path, division: Division) -> list[ListedSample]:
    """A sample that is left out has no split."""
    rows = []
    for row, (item, split) in enumerate(zip(items, division.splits, strict=True)):
        file, key = item.name_under(folder)
        listed = ListedSample(split or "", file, key or "", "", item.digest)
        if strip := division.strips.get(row):
            rows.append(listed._replace(part=f"all but {strip}"))
            listed = listed._replace(split="val", part=str(strip))
        rows.append(listed)
    return rows
