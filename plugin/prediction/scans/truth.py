"""The classes that a scan had before any prediction."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from sparselight.datamodules import Cloud
from sparselight.datamodules.core.samples import Array
from sparselight.datamodules.reading.features import distinct_names, find_field
from sparselight.datamodules.reading.labels import label_fields


def true_classes(cloud: Cloud, data: Any, classes: Sequence[str]) -> Array:
    """Give the number of each point's class, or -1 for none. `data` is the model's."""
    cloud, label = replace(cloud, fields=_source_fields(cloud.fields)), getattr(data, "label", None)
    values = find_field(cloud, [str(label)] if label else label_fields(cloud))
    if values is None:
        return np.full(len(cloud.points), -1)
    number_of = {name: number for number, name in enumerate(classes)}
    class_of: Mapping[str, str] = getattr(data, "label_map", None) or {n: n for n in number_of}
    names, places = distinct_names(values)
    return np.array([number_of.get(class_of.get(name, ""), -1) for name in names], int)[places]


def _source_fields(fields: dict[str, Array]) -> dict[str, Array]:
    """Give the fields that a scan had before its first prediction, with their first values.

    Each delivery keeps the values that it displaces under a name with `source_` before it.
    """
    stems = {name: re.sub("^(source_)+", "", name) for name in fields}
    if "prediction" not in stems.values():
        return fields
    own = list(fields)[: list(stems.values()).index("prediction")]
    restored = {stems[name]: fields[name] for name in own}
    # The oldest values come first, unless a later delivery has renamed the field in its place.
    for name in reversed(fields):
        is_later = name in own and name.startswith("source_source_")
        if name != stems[name] and stems[name] in restored and not is_later:
            restored[stems[name]] = fields[name]
    return restored
