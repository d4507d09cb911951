"""What a point or mesh file holds."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from ..core.samples import Array
from .delimited import column_name
from .guards import broken

# For each field, the name of each of its codes.
Legends = Mapping[str, Mapping[int, str]]


@dataclass(frozen=True)
class Cloud:
    """The points of a file, with all that it says about them.

    Attributes:
        points: `[N, D]` float64, with any that are not finite.
        fields: `[N]` numbers or texts for each name, in the file's order. NaN is a missing value.
        faces: `[F, 3]` rows of `points`, if the file is a mesh.
        withheld: `[N]` bool, for points that the file keeps but marks as not to be used.
        metres: the length of one unit along x, y and z, if the file says. `points` are as written.
        group: the field that tells the samples apart, if the file is a stack of them.
        crs: its coordinate reference system, as WKT or as a code such as `EPSG:2154`.
    """

    points: Array
    fields: dict[str, Array] = field(default_factory=dict)
    faces: Array | None = None
    withheld: Array | None = None
    metres: tuple[float, float, float] | None = None
    group: str | None = None
    crs: str | None = None

    @staticmethod
    def of(path: Path, columns: dict[str, Array], faces: Array | None = None) -> "Cloud":
        """A cloud from named columns.

        Args:
            path: the file, for messages.
            columns: `[N]` each. Among them are x, y and perhaps z, in either case.
            faces: `[F, 3]` rows.

        >>> Cloud.of(Path("a"), {"X": np.zeros(2), "Y": np.ones(2), "red": np.ones(2)}).fields
        {'red': array([1., 1.])}
        """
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


def field_key(name: str) -> str:
    """Normalise a field's name, so that its spellings compare equal.

    `ReturnNumber`, `return_number`, `Return number` and `scalar_Return_Number` have one key.
    """
    return column_name(name).removeprefix("scalar_").replace("_", "") or name


def column_names(path: Path, width: int, given: Sequence[str] | None) -> list[str]:
    """Return the given column names, or by default x, y, z, column4 and so on."""
    if given is not None and len(given) != width:
        raise broken(path, f"it has {width} columns, but data.columns names {len(given)}")
    return list(given or [*"xyz", *(f"column{n}" for n in range(4, width + 1))][:width])


def merged_fields(old: Mapping[str, Array], added: Mapping[str, Array]) -> dict[str, Array]:
    return renamed_fields(old, added.keys()) | dict(added)


def renamed_fields(fields: Mapping[str, Array], taken: Collection[str]) -> dict[str, Array]:
    """Prefix `source_` to each field whose name is taken."""

    def free(name: str) -> str:
        return free(f"source_{name}") if name in taken or name in fields else name

    return {free(name) if name in taken else name: values for name, values in fields.items()}


def check_numeric(path: Path, cloud: Cloud) -> None:
    if text := [name for name, values in cloud.fields.items() if values.dtype.kind in "US"]:
        raise broken(path, f"it cannot hold the text field {text[0]}; write a .csv file instead")
