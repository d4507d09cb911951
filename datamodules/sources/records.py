"""A `Sample` as the cache keeps it, and back again."""

import json
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from ..core.errors import DataError
from ..core.samples import Array, Points, Sample
from ..core.targets import Target, as_classes, typed
from .cache import Record

TARGET = "target:"  # starts the key of each array of a target


def record_of(sample: Sample) -> Record:
    """A label for the whole sample is the name of its class. -1 leaves that to folder or table."""
    if not isinstance(sample, Sample):
        raise DataError(f"read must give Sample objects, got {type(sample).__name__}")
    is_named = isinstance(sample.label, str)
    points = Points.of([replace(sample, label=-1) if is_named else sample])
    arrays = {"points": points.positions, "frame": np.array(sample.frame or (), np.int64)}
    arrays |= {} if sample.features is None else {"features": points.features}
    arrays |= {} if sample.strokes is None else {"strokes": points.strokes}
    arrays |= target_arrays(typed(sample.targets))
    if points.labels is not None:
        return Record(arrays | {"labels": points.labels})
    name = str(sample.label if is_named else as_classes(sample.label))
    return Record(arrays, None if name == "-1" else name)


def sample_of(arrays: dict[str, Array], label: int) -> Sample:
    return Sample(
        arrays["points"],
        arrays.get("labels", label),
        arrays.get("features"),
        arrays.get("strokes"),
        tuple(arrays["frame"].tolist()) or None if "frame" in arrays else None,
        targets_in_arrays(arrays) or None,
    )


def form_of(record: Record) -> str:
    """Describe what the samples of a data set must have in common: their arrays and targets."""
    arrays = {key: array for key, array in record.arrays.items() if not key.startswith(TARGET)}
    words = [f"{key} {list(array.shape[1:])}" for key, array in arrays.items()]
    for name, target in targets_in_arrays(record.arrays).items():
        each = " for each point" * target.per_point
        words.append(f"the target {name} {list(target.as_rows().shape[1:])}{each}")
    return ", ".join(words)


def target_arrays(targets: Mapping[str, Target]) -> dict[str, Array]:
    """Flatten targets into arrays, under keys that hold their names and types."""
    return {
        TARGET + json.dumps([name, _type_name(type(target)), part]): array
        for name, target in targets.items()
        for part, array in target.to_arrays().items()
    }


def targets_in_arrays(arrays: Mapping[str, Array]) -> dict[str, Target]:
    """The inverse of `target_arrays`."""
    parts: dict[tuple[str, str], dict[str, Array]] = defaultdict(dict)
    for key, array in arrays.items():
        if key.startswith(TARGET):
            name, type_name, part = json.loads(key.removeprefix(TARGET))
            parts[name, type_name][part] = array
    return {name: _type_named(kind).from_arrays(own) for (name, kind), own in parts.items()}


def _type_name(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"


def _type_named(name: str) -> type[Target]:
    """Find a type among those that are loaded, so that nothing in the cache imports code."""
    kinds = [Target]
    for kind in kinds:
        kinds += kind.__subclasses__()
    for kind in reversed(kinds):  # a class that was defined again comes later
        if _type_name(kind) == name:
            return kind
    raise DataError(f"the cache holds targets of the type {name}; import its module first")
