"""What a point or mesh file holds."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from ..samples import Array
from .guards import broken


@dataclass(frozen=True)
class Cloud:
    points: Array  # [N, D] float64, with any that are not finite
    fields: dict[str, Array] = field(default_factory=dict)  # [N] each, in the file's order
    faces: Array | None = None  # [F, 3] rows of `points`

    @staticmethod
    def of(path: Path, columns: dict[str, Array], faces: Array | None = None) -> "Cloud":
        """From named columns, among them x, y and perhaps z in either case."""
        names = {name.lower(): name for name in columns}
        if not {"x", "y"} <= names.keys():
            raise broken(
                path,
                f"expected the columns x, y and z, got {', '.join(columns)[:200] or 'none'}; "
                "data.columns=[x,y,z,...] names a table's",
            )
        axes = [names[axis] for axis in "xyz" if axis in names]
        with np.errstate(invalid="ignore"):
            points = np.column_stack([np.asarray(columns[axis], np.float64) for axis in axes])
        if faces is not None and len(faces) and not 0 <= faces.min() <= faces.max() < len(points):
            raise broken(path, f"a face names a vertex that is not among the {len(points):,}")
        fields = {name: values for name, values in columns.items() if name not in axes}
        return Cloud(points, fields, faces if faces is not None and len(faces) else None)


def column_names(path: Path, width: int, given: Sequence[str] | None) -> list[str]:
    """Names for a table that has none: x, y, z, column4 and so on."""
    if given is not None and len(given) != width:
        raise broken(path, f"it has {width} columns, but data.columns names {len(given)}")
    return list(given or [*"xyz", *(f"column{n}" for n in range(4, width + 1))][:width])


def triangles(polygons: Iterable[Sequence[int]]) -> Array:
    fans = [(p[0], p[i], p[i + 1]) for p in polygons for i in range(1, len(p) - 1)]
    return np.array(fans, np.int64).reshape(-1, 3)
