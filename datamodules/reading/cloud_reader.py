"""Reading a point file into the points, features and targets of its samples."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..core.samples import Array
from ..formats.cloud import Cloud, field_key
from ..formats.guards import broken
from ..formats.point_files import read_members
from ..formats.remarks import passed_over
from ..formats.text import reading_text_as
from ..sources.sample_table import LABEL_COLUMNS, SPLIT_COLUMNS, SampleTable
from ..sources.target_columns import TargetColumns
from .cloud_finder import CloudFinder
from .features import (
    RawFeatures,
    depends_on_sensor,
    distinct_names,
    find_field,
    missing_field,
    raw_features,
    required_field,
)
from .frames import Frame, Framing
from .labels import is_label_name

ARRAYS = Path("the arrays")  # stands for the file in messages about a user's arrays


class Group(NamedTuple):
    """One of a cloud's samples."""

    key: str | None
    rows: Array  # its usable points


@dataclass(frozen=True)
class CloudReader:
    """Reads clouds. It needs no folder, so a saved model can read its input with it.

    The fields are the settings of `CloudData`, and `categorical` names the features that are text.
    """

    finder: CloudFinder
    columns: Sequence[str] | None
    group: str | None
    features: Sequence[str]
    categorical: Collection[str]
    any_sensor: bool
    label: str | None
    targets: TargetColumns
    framing: Framing
    text_encoding: str | None

    def settings(self, table: SampleTable | None) -> Any:
        """All that decides what a file is parsed into, for the cache's key."""
        own = {entry.name: getattr(self, entry.name) for entry in fields(self)}
        given = self.targets
        targets = given.fields_beside(table), given.replace_classes, given.instance
        return own | {"finder": self.finder.layouts, "targets": targets, "table": table is None}

    def cloud_at(self, path: Path) -> Cloud:
        """Read all points and fields of one cloud: a file, or a folder of several."""
        with reading_text_as(self.text_encoding):
            return read_members(
                path,
                self.finder.members_of(path),
                columns=self.columns,
                text_fields=[self.group] if self.group else [],
                target_fields=self.targets.columns,
                uses_field=self._uses_field,
            )

    def frame_of(self, path: Path, cloud: Cloud) -> Frame:
        """Find a file's own frame. `cloud` may be only its first piece."""
        if path == ARRAYS:  # a user's arrays are as the network sees the training data
            return Frame()
        return self.framing.locate(path, cloud).frame

    def groups_in(self, path: Path, cloud: Cloud) -> tuple[RawFeatures, list[Group]]:
        """Give the features of all points, and the samples in the order of the file."""
        raw = raw_features(path, cloud, self.features, self.categorical, self.any_sensor)
        may_lack = self.any_sensor & np.array(list(map(depends_on_sensor, self.features)), bool)
        has_features = (np.isfinite(raw.matrix) | may_lack).all(axis=1)
        usable = np.asarray(np.isfinite(cloud.points).all(axis=1) & has_features)
        if cloud.withheld is not None:
            usable &= ~cloud.withheld
            passed_over(path, int(cloud.withheld.sum()), "withheld point(s)")
        group = self.group or cloud.group
        field = None if group is None else find_field(cloud, [group])
        if field is None:
            if self.group is not None and path != ARRAYS:
                wish = f"field {self.group!r}; if it is one sample, set data.group=null"
                raise missing_field(path, cloud, wish)
            return raw, [Group(None, np.flatnonzero(usable))]
        keys, places = distinct_names(field)
        if "" in keys:
            point = np.flatnonzero(places == keys.index(""))[0] + 1
            raise broken(path, f"point {point:,} has an empty {group}")
        order = np.argsort(places, kind="stable")
        parts = np.split(order, np.flatnonzero(np.diff(places[order])) + 1) if len(order) else []
        parts.sort(key=lambda rows: rows[0])
        return raw, [Group(keys[places[rows[0]]], rows[usable[rows]]) for rows in parts]

    def target_fields(
        self, path: Path, cloud: Cloud, table: SampleTable | None
    ) -> dict[str, Array]:
        """Give `[points, 1]` values for each target column that the table lacks."""
        columns = {}
        for name in self.targets.fields_beside(table):
            if table is not None and find_field(cloud, [name]) is None:
                table.require(name)
            values = required_field(path, cloud, name)
            if values.dtype.kind in "USO":
                is_instance = name == self.targets.instance
                wanted = ", but data.instance needs whole numbers" * is_instance
                raise broken(path, f"the target {name} holds text{wanted}")
            columns[name] = values.astype(np.float64)[:, None]
            if name == self.targets.instance:
                _check_object_numbers(path, name, columns[name])
        return columns

    def _uses_field(self, name: str) -> bool:
        """Whether a field is a feature, or may hold the classes or the splits."""
        labels = [str(self.label)] if self.label else [*LABEL_COLUMNS]
        is_named = field_key(name) in map(field_key, [*self.features, *labels, *SPLIT_COLUMNS])
        return is_named or (not self.label and is_label_name(name))


def _check_object_numbers(path: Path, name: str, values: Array) -> None:
    numbers = values[np.isfinite(values)]
    if len(wrong := numbers[(numbers != np.floor(numbers)) | (numbers >= 2**53)]):
        raise broken(
            path,
            f"data.instance needs whole numbers below 2**53, but its {name} has {wrong[0]:.10g}",
        )


def facts_of(cloud: Cloud, raw: RawFeatures, groups: Sequence[Group]) -> dict[str, Any]:
    """Sum up a parsed cloud for the index."""
    texts = f" and text in {', '.join(raw.texts)}" if raw.texts else ""
    withheld = 0 if cloud.withheld is None else int(cloud.withheld.sum())
    return {
        "dropped": len(cloud.points) - withheld - sum(len(group.rows) for group in groups),
        "form": f"{cloud.points.shape[1]} axes{texts}",
        "texts": raw.texts,
    }
