"""What became of the points of the scans that `predict` wrote."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sparselight.datamodules import Cloud
from sparselight.datamodules.core.samples import Array
from sparselight.datamodules.reading.coding import FeatureCoding
from sparselight.datamodules.reading.features import distinct_names, find_field
from sparselight.datamodules.sources.folder_structure import natural_key

from ...utils.table import format_table

WITHHELD = "are withheld"
_MOST_ROWS = 40  # of the table


@dataclass
class Tally:
    """Numbers of points. `vars(tally)` is plain data, which ranks can exchange.

    Attributes:
        points: all of them.
        unlabelled: those without a prediction, by the words for the cause.
        had, got, kept: for each code of a delivery, those that had it before, that were changed
            to it, and that stayed with it.
        reasons: the predicted points that stayed as they were, by the words for the reason.
    """

    points: int = 0
    unlabelled: Counter[str] = field(default_factory=Counter)
    had: Counter[str] = field(default_factory=Counter)
    got: Counter[str] = field(default_factory=Counter)
    kept: Counter[str] = field(default_factory=Counter)
    reasons: Counter[str] = field(default_factory=Counter)

    def join(self, other: Mapping[str, Any]) -> None:
        """Add the `vars` of another tally."""
        self.points += other["points"]
        for name in other.keys() - {"points"}:
            getattr(self, name).update(other[name])

    def count_unlabelled(self, cloud: Cloud, is_blank: Array, coding: FeatureCoding | None) -> None:
        """Count each blank point under the first cause that it has."""
        causes = {
            WITHHELD: cloud.withheld,
            "have coordinates that are not finite": ~np.isfinite(cloud.points).all(axis=1),
        }
        categories = coding.categories if coding else {}
        for name in coding.names if coding else ():
            if (values := find_field(cloud, [name])) is None:
                continue
            if name in categories:
                texts, places = distinct_names(values)
                is_unseen = ~np.isin(texts, [*categories[name], ""])
                causes[f"have a value of {name} that training never saw"] = is_unseen[places]
            elif values.dtype.kind == "f":
                causes[f"have no {name}"] = ~np.isfinite(values)
        causes["were left out for another reason"] = is_blank
        for words, has_cause in causes.items():
            if has_cause is not None and (count := int((is_blank & has_cause).sum())):
                self.unlabelled[words] += count
                is_blank = is_blank & ~has_cause

    def count_codes(self, old: Array | None, new: Array, is_changed: Array) -> None:
        """`old` is None if the scan lacked the field."""
        self.got.update(_counts_of(new[is_changed]))
        if old is not None:
            self.had.update(_counts_of(old))
            self.kept.update(_counts_of(old[~is_changed]))

    def unlabelled_words(self) -> str:
        count = f"{self.unlabelled.total():,} of {self.points:,}"
        return f"{count} points got no prediction: {listed(self.unlabelled)}"

    def table(self, field: str, legend: Mapping[int, str]) -> str:
        """Say how many points had, got and kept each code, and why the others stayed."""
        names = {str(code): name for code, name in legend.items()}
        others = [code for code, _ in self.had.most_common() if code not in names]
        rows = [[field, "class", "had", "got", "kept"]]
        for code in sorted([*names, *others[:_MOST_ROWS]], key=natural_key):
            counts = (f"{column[code]:,}" for column in (self.had, self.got, self.kept))
            rows.append([code, names.get(code, ""), *counts])
        if rest := others[_MOST_ROWS:]:
            had, kept = (sum(column[code] for code in rest) for column in (self.had, self.kept))
            rows.append([f"{len(rest):,} others", "", f"{had:,}", "0", f"{kept:,}"])
        summary = f"Changed {self.got.total():,} of {self.points:,} points."
        if stayed := self.reasons + self.unlabelled:
            summary += f" Of the rest, {listed(stayed)}."
        return f"{format_table(rows, 2)}\n{summary}"


def listed(counts: Counter[str]) -> str:
    return ", ".join(f"{count:,} {words}" for words, count in counts.most_common() if count)


def _counts_of(values: Array) -> dict[str, int]:
    names, places = distinct_names(values)
    return dict(zip(names, np.bincount(places).tolist(), strict=True))
