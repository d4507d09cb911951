"""Dividing a folder's samples into splits, afresh or as a model had them."""

from functools import partial
from pathlib import Path

import numpy as np

from ..core.samples import Array
from ..splits.digests import digest_of_text
from ..splits.division import Candidates, Division, Draws, Rule, afresh
from ..splits.record import SPLITS, SplitRecord
from .index import FileIndex
from .items import Item, file_name, ids_of, together_keys


class Splitter:
    """Divides samples by a rule, and remembers how.

    Args:
        rule: gives each sample its split.
        earlier: the record of the model that the rule follows, which `record` then includes.
        keep_files: pass over no file that this record names.
    """

    def __init__(
        self, rule: Rule = afresh, earlier: SplitRecord | None = None, keep_files: bool = False
    ) -> None:
        self._rule, self._earlier, self._keep_files = rule, earlier or SplitRecord(), keep_files
        self._samples: Candidates | None = None
        self._parts: list[Splitter] = []
        self.division: Division | None = None

    def for_part(self) -> "Splitter":
        """Make one that divides a part of the data by the same rule, and adds to this record."""
        self._parts.append(Splitter(self._rule, self._earlier, self._keep_files))
        return self._parts[-1]

    def divide(self, samples: Candidates, draws: Draws) -> list[Array]:
        """Give the rows of each split. One that the data does not name is drawn from training."""
        # The last division is kept, since its notes must not be made twice.
        is_known = self._samples and np.array_equal(self._samples.labels, samples.labels)
        if self.division is None or not is_known:
            self._samples, self.division = samples, self._rule(samples, draws)
        return [self.division.rows_of(split) for split in SPLITS]

    def keeps(self, path: Path, directory: Path) -> bool:
        """Whether the earlier record asks for this file."""
        names = self._earlier.names
        return self._keep_files and digest_of_text(file_name(path, directory)) in names

    @property
    def record(self) -> SplitRecord | None:
        """Each sample's split, by digests. None until the samples are divided."""
        records = [
            part.division.record(part._samples.ids)
            for part in (self, *self._parts)
            if part._samples is not None and part.division is not None
        ]
        samples = [sample for record in records for sample in record.samples]
        strips = {content: strip for record in records for content, strip in record.strips.items()}
        return SplitRecord(samples, strips).including(self._earlier) if records else None


def candidates_of(index: FileIndex, labels: Array, together: str | None) -> Candidates:
    """Describe a folder's samples for a rule. A draw keeps their `labels` in proportion."""
    items, folder = index.items, index.folder
    return Candidates(
        ids_of(items, folder.directory),
        [item.split for item in items],
        labels,
        together_keys(items, folder.directory, folder.table, together),
        partial(_described, items, folder.directory),
        [split for split, given in folder.patterns.items() if given],
    )


def _described(items: list[Item], directory: Path, row: int) -> str:
    return items[row].described(directory)
