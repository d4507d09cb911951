"""The classes that a scan had before any prediction."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from sparselight.datamodules import Cloud
from sparselight.datamodules.features import distinct_names, find_field
from sparselight.datamodules.formats.las_extra_bytes import LONGEST_NAME
from sparselight.datamodules.labels import label_fields
from sparselight.datamodules.samples import Array

_RENAMED = re.compile("(?:source_)+(.*)")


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
    """Undo earlier deliveries.

    Each one puts `source_` before the name of the values that it displaces, and writes a field that
    the scan lacked after `prediction`.
    """
    names = list(fields)
    firsts = [n for n, name in enumerate(names) if name.replace("source_", "") == "prediction"]
    if not firsts:
        return fields
    restored = {name: fields[name] for name in names[: firsts[0]]}
    for renamed in sorted(filter(_RENAMED.match, names), key=lambda name: name.count("source_")):
        stem, is_cut = _RENAMED.sub(r"\1", renamed), len(renamed) == LONGEST_NAME
        for name in names:
            if name == stem or (is_cut and name.startswith(stem)):
                restored[name] = fields[renamed]
    return restored
