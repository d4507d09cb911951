"""The classes of a set of scans, from the values in their label field."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from ..core.errors import DataError, note
from ..reading.labels import advice_if_reversed, unlabelled_values
from ..reading.scales import Facts
from ..sources.folder_structure import natural_key
from ..sources.items import Item


class ScanClasses:
    """Knows which class each value of the label field stands for.

    Args:
        files: each parsed file with its facts.
        label_map: the class of each value. Without it, each value is a class of its own.
        named: classes that the user or a model names, which count even if LAS would ignore them.
    """

    def __init__(
        self,
        files: Sequence[tuple[Path, Facts]],
        label_map: Mapping[str, str] | None,
        named: Sequence[str] | None,
    ) -> None:
        self._found = {value for _, facts in files for value in facts["values"]}
        self._has_map = bool(label_map)
        if not label_map:
            ignored = unlabelled_values(files) - set(named or ())
            label_map = {value: value for value in self._found - ignored}
        self.of_value = dict(label_map)

    def numbers(self, classes: Sequence[str]) -> dict[str, int]:
        """Give the place of each value's class among `classes`, if it has one there."""
        pairs = self.of_value.items()
        return {value: classes.index(name) for value, name in pairs if name in classes}

    def in_scan(self, item: Item) -> set[str]:
        """The classes that occur in one scan."""
        facts = item.entry.facts
        values = (facts["values"][code] for code in facts["codes"][item.row] if facts["values"])
        return {self.of_value[value] for value in values if value in self.of_value}

    def report(self) -> None:
        """Refuse data in which no point has a class, and name the values that are ignored."""
        if not self._found & self.of_value.keys():
            labels = ", ".join(sorted(self._found, key=natural_key))
            is_unclassified = self._found == {"0"} and not self._has_map
            why = ", which in LAS means never classified" * is_unclassified
            if self._has_map:
                why = advice_if_reversed({name: value for value, name in self.of_value.items()})
            raise DataError(f"no point has a class: the labels are {labels[:200]}{why}")
        if ignored := sorted(self._found - self.of_value.keys(), key=natural_key):
            note(f"Points with these labels are ignored: {', '.join(ignored)[:200]}")
