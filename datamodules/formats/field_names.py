"""Names for the columns that a header declares."""

from collections.abc import Iterable
from pathlib import Path

from ..core.samples import Array
from .guards import broken
from .remarks import remark
from .text import checked_text

NORMALS = ("nx", "ny", "nz")


def numbered_columns(name: str, values: Array) -> list[tuple[str, Array]]:
    """Split `[N, width]` values into columns `name__0000` and so on, or one column `name`."""
    if values.shape[1] == 1:
        return [(name, values[:, 0])]
    return [(f"{name}__{index:04d}", column) for index, column in enumerate(values.T)]


def distinct_columns(
    path: Path, columns: Iterable[tuple[str, Array]], line: int
) -> dict[str, Array]:
    """Collect columns by name, renaming a second `name` to `name_2`.

    A second x, y or z is refused, at the header's `line`.
    """
    columns = list(columns)
    written = [checked_text(path, name, line) for name, _ in columns]
    for axis in "xyz":
        if sum(name.lower() == axis for name in written) > 1:
            raise broken(path, f"two columns are named {axis}; rename one of them", line)
    distinct: dict[str, Array] = {}
    taken, copies = set(written), dict.fromkeys(written, 1)
    for name, values in columns:
        free = name
        if name in distinct:
            while free in taken:
                copies[name] += 1
                free = f"{name}_{copies[name]}"
            taken.add(free)
            remark(path, f"another field is also named {name}, and is read as {free}")
        distinct[free] = values
    return distinct
