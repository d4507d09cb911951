"""The classes and the objects that a scan had before any prediction."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from sparselight.datamodules import Cloud, Instances
from sparselight.datamodules.core.samples import Array
from sparselight.datamodules.reading.features import distinct_names, find_field
from sparselight.datamodules.reading.labels import label_fields

from ..objects.decoders import PLAIN_CLASSES, ObjectDecoder
from ..objects.matching import UNLABELLED, true_objects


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


def true_classes_and_objects(
    cloud: Cloud, data: Any, decoder: ObjectDecoder
) -> tuple[Array, Array]:
    """Give each point's class and its object. All are -1 if the scan lacks the objects' field."""
    name = getattr(getattr(data, "targets", None), "instance", None) or "instance"
    values = find_field(replace(cloud, fields=_source_fields(cloud.fields)), [name])
    numbers = np.full(len(cloud.points), UNLABELLED)
    if values is None or values.dtype.kind in "USO":
        return numbers, numbers
    numbers = Instances(np.floor(values.astype(np.float64))).as_rows()
    is_plain = tuple(decoder.names) == PLAIN_CLASSES and not getattr(data, "has_classes", False)
    labels = numbers.clip(max=1) if is_plain else true_classes(cloud, data, decoder.names)
    return labels, true_objects(labels, numbers, decoder.thing_numbers)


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
