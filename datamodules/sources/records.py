"""A `Sample` as the cache keeps it, and back again."""

import numpy as np

from ..core.errors import DataError
from ..core.samples import Array, Points, Sample
from ..core.targets import Classes, Target, Values, as_classes
from .cache import Record

_TYPES: dict[str, type[Target]] = {"Classes": Classes, "Values": Values}


def record_of(sample: Sample) -> Record:
    """A label for the whole sample is the name of its class. -1 leaves that to folder or table."""
    if not isinstance(sample, Sample):
        raise DataError(f"read must give Sample objects, got {type(sample).__name__}")
    points = Points.of([sample])
    arrays = {"points": points.positions, "frame": np.array(sample.frame or (), np.int64)}
    arrays |= {} if sample.features is None else {"features": points.features}
    arrays |= {} if sample.strokes is None else {"strokes": points.strokes}
    arrays |= target_arrays(dict(points.targets))
    if points.labels is not None:
        return Record(arrays | {"labels": points.labels})
    name = sample.label if isinstance(sample.label, str) else str(as_classes(sample.label))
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


def target_arrays(targets: dict[str, Target]) -> dict[str, Array]:
    """Targets whose values are rows, under keys that keep their order, type and name."""
    arrays = {}
    for place, (name, target) in enumerate(targets.items()):
        if type(target) not in _TYPES.values():
            raise DataError(f"the cache keeps Classes and Values, not {type(target).__name__}")
        scope = "point" if target.per_point else "sample"
        arrays[f"target:{place:04}:{type(target).__name__}:{scope}:{name}:"] = target.values
    return arrays


def targets_in_arrays(arrays: dict[str, Array]) -> dict[str, Target]:
    targets = {}
    for key in sorted(key for key in arrays if key.startswith("target:")):
        _, _, kind, scope, name = key[:-1].split(":", 4)
        per_point = scope == "point"
        targets[name] = _TYPES[kind](arrays[key] if per_point else arrays[key][0], per_point)
    return targets
