"""Which columns of a table, or fields of a file, make which targets."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..core.errors import DataError
from ..core.objects import INSTANCE, PLACE, TO_CENTRE
from ..core.targets import LABEL, Instances, Target, Values, Vectors
from .items import Item
from .sample_table import SampleTable


@dataclass(frozen=True)
class TargetColumns:
    """The settings `data.targets`, `data.vectors` and `data.instance`.

    Attributes:
        beside_classes: whether `data.label` is `auto`, so that classes are looked for all the same.
    """

    values: list[str]
    vectors: dict[str, list[str]]
    instance: str | None = None
    beside_classes: bool = False

    @staticmethod
    def given(
        targets: Any, vectors: Any, instance: str | None = None, beside_classes: bool = False
    ) -> "TargetColumns":
        are_lists = isinstance(vectors or {}, Mapping) and all(
            np.ndim(columns) == 1 and len(columns) for columns in (vectors or {}).values()
        )
        if not are_lists:
            raise DataError(
                "data.vectors gives each vector a column for each axis, as in "
                f"{{offset: [dx, dy, dz]}}; got {vectors!r}"
            )
        values = listed_names("targets", targets)
        named = {str(name): listed_names("vectors", own) for name, own in (vectors or {}).items()}
        if LABEL in (*values, *named):
            raise DataError("data.targets: the name label is kept for classes; rename that column")
        listed_names("targets", [*values, *named, *[INSTANCE, TO_CENTRE, PLACE] * bool(instance)])
        return TargetColumns(values, named, instance and str(instance), beside_classes)

    @property
    def columns(self) -> list[str]:
        """All that are read, each once."""
        of_vectors = (column for columns in self.vectors.values() for column in columns)
        return list(dict.fromkeys([*self.values, *of_vectors, *filter(None, [self.instance])]))

    @property
    def replace_classes(self) -> bool:
        """Whether there are no classes, unless `data.label` names their column or field."""
        return bool(self.columns) and not self.beside_classes

    @property
    def settings(self) -> dict[str, Any]:
        """The inverse of `given`, for a model file."""
        more: dict[str, Any] = {"vectors": self.vectors, "instance": self.instance}
        more["label"] = "auto" if self.beside_classes else None
        return {"targets": self.values or None} | {key: own for key, own in more.items() if own}

    def fields_beside(self, table: SampleTable | None) -> list[str]:
        """The columns that the table lacks, and that must therefore be fields of the files."""
        return [name for name in self.columns if not table or name not in table.values]

    def of_sample(
        self, item: Item, table: SampleTable | None, fields: Mapping[str, Target]
    ) -> dict[str, Target]:
        """Make a sample's targets from its row of the table, and from its `fields` by name."""
        columns = table.values if table else {}
        found = {**fields, **{name: Values(own[item.table_row]) for name, own in columns.items()}}
        targets = {name: found[name] for name in self.values}
        for name, own in self.vectors.items():
            parts = [found[column] for column in own]
            if len({part.per_point for part in parts}) > 1:
                raise DataError(f"data.vectors.{name} has columns of both the table and the files")
            rows = np.hstack([part.as_rows() for part in parts])
            targets[name] = Vectors(rows if parts[0].per_point else rows[0])
        if self.instance:
            targets[INSTANCE] = Instances(np.ravel(found[self.instance].values))
        return targets


def listed_names(setting: str, names: str | Sequence[str] | None) -> list[str]:
    """Make a list of a setting that has one name or several."""
    listed = [names] if isinstance(names, str | int) else list(names or ())
    if len(set(listed)) < len(listed):
        raise DataError(f"data.{setting} has a name twice: {listed}")
    return [str(name) for name in listed]
