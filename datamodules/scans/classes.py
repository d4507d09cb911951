"""The classes of a set of scans, from the values in their label field."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from ..core.errors import DataError, note
from ..core.targets import CLASS_SETS, IGNORED, LABEL
from ..reading.labels import advice_if_reversed, classes_meant_by, unlabelled_values
from ..reading.scales import Facts
from ..sources.folder_structure import natural_key
from ..sources.items import Item
from .boxes import EVERYWHERE
from .sampler import ScanSamples
from .store import ScanStore

_UNCLASSIFIED = "1"  # in LAS


class ScanClasses:
    """Knows which class, or which several, each value of the label field stands for.

    Args:
        files: each parsed file with its facts.
        label_map: the class of each value. Without it, each value is a class of its own.
        named: classes that the user or a model names, which count even if LAS would ignore them.
            With them, a name in the map may stand for several, as `not ground` does.

    Attributes:
        names: the classes, in the map's order.
        of_value: the class of each value that has one.
        several_of_value: the classes of each value that stands for several.
    """

    def __init__(
        self,
        files: Sequence[tuple[Path, Facts]],
        label_map: Mapping[str, str] | None,
        named: Sequence[str] | None,
    ) -> None:
        self._found = {value for _, facts in files for value in facts["values"]}
        if not label_map:
            ignored = unlabelled_values(files) - set(named or ())
            label_map = {value: value for value in self._found - ignored}
        meant = {value: classes_meant_by(name, named or ()) for value, name in label_map.items()}
        self.of_value = {value: names[0] for value, names in meant.items() if len(names) == 1}
        self.names = list(dict.fromkeys(self.of_value.values()))
        self.several_of_value = {value: names for value, names in meant.items() if len(names) > 1}

    @property
    def labels(self) -> set[str]:
        """The values that say something about a point's class."""
        return self.of_value.keys() | self.several_of_value.keys()

    def numbers(self, classes: Sequence[str]) -> dict[str, int]:
        """Give the place of each value's class among `classes`, if it has one there."""
        pairs = self.of_value.items()
        return {value: classes.index(name) for value, name in pairs if name in classes}

    def sets(self, classes: Sequence[str]) -> dict[str, list[bool]]:
        """For each value that stands for several of `classes`, mark those."""
        pairs = self.several_of_value.items()
        return {value: [name in names for name in classes] for value, names in pairs}

    def in_scan(self, item: Item) -> set[str]:
        """The classes that occur in one scan, or may occur."""
        facts = item.entry.facts
        values = [facts["values"][code] for code in facts["codes"][item.row] if facts["values"]]
        found = {self.of_value[value] for value in values if value in self.of_value}
        return found.union(*(self.several_of_value.get(value, ()) for value in values))

    def in_samples(self, samples: ScanSamples, classes: Sequence[str]) -> set[str]:
        """The classes that occur in a split, or may. Only scans that a strip divides are read."""
        if all(region is EVERYWHERE for region in samples.regions):
            return set().union(*map(self.in_scan, samples.items))
        numbers = set[int]()
        for targets in samples.all_targets():
            numbers.update(np.unique(targets[LABEL].values).tolist())
            if CLASS_SETS in targets:
                numbers.update(np.flatnonzero(targets[CLASS_SETS].values.any(axis=0)).tolist())
            if len(numbers - {IGNORED}) == len(classes):
                break
        return {classes[number] for number in numbers - {IGNORED}}

    def unlabelled_rows(self, items: Sequence[Item]) -> list[int]:
        """List the scans that have no label, unless they are named as held out."""
        rows = [
            row
            for row, item in enumerate(items)
            if item.split in (None, "train") and not self.in_scan(item)
        ]
        if rows:
            first = items[rows[0]].source.path
            note(f"Left out {len(rows):,} scan(s) without any label, such as {first}")
        return rows

    def ignore_unclassified(self, items: Sequence[Item], store: ScanStore, most: float) -> None:
        """Take the value 1 for no label, if over the share `most` of any scan has it."""
        scans = (store.scan_of(i) for i in items if _UNCLASSIFIED in i.entry.facts["values"])
        if _UNCLASSIFIED in self.of_value and any(
            np.mean(scan.probe["code"] == scan.facts["values"].index(_UNCLASSIFIED)) > most
            for scan in scans
            if len(scan)
        ):
            name = self.of_value.pop(_UNCLASSIFIED)
            note(
                f"The code 1 is taken for no label, and not for {name}, since much of a scan has "
                "it. data.most_unclassified=null changes that"
            )

    def check(self) -> None:
        """Refuse data in which no point has a class."""
        if not self._found & self.labels:
            labels = ", ".join(sorted(self._found, key=natural_key))
            why = advice_if_reversed({name: value for value, name in self.of_value.items()})
            if self._found == {"0"}:
                why = why or ", which in LAS means never classified"
            raise DataError(f"no point has a class: the labels are {labels[:200]}{why}")

    def report(self) -> None:
        """Name the values that are ignored, and a class whose name reads as several."""
        if ignored := sorted(self._found - self.labels, key=natural_key):
            note(f"Points with these labels are ignored: {', '.join(ignored)[:200]}")
        for name in self.names:
            others = [other for other in self.names if other != name]
            if len(classes_meant_by(name, others)) > 1:
                note(
                    f"{name!r} is a class of its own. If it stands for several, add "
                    f"'data.classes=[{','.join(others)}]'"
                )
