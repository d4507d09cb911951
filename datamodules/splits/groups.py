"""Which samples belong together, and so must lie on one side of a drawn split."""

import re
from collections.abc import Hashable, Sequence
from pathlib import Path, PurePosixPath

import numpy as np

from ..core.errors import DataError
from ..core.samples import Array

# The end of what the scans of one drive or room share in their paths: SemanticKITTI's sequences,
# KITTI's raw drives, and ScanNet's repeated scans of a scene.
_SEQUENCE = re.compile(r".*/(\d+/velodyne/|velodyne_points/|scene\d{4}(?=_\d\d))")


def sequence_of(path: Path) -> str | None:
    """What a frame's path shares with the others of its sequence; None if it is in none."""
    found = _SEQUENCE.match(path.absolute().as_posix())
    return found[0] if found else None


def keys_in_names(together: str, names: Sequence[str]) -> list[str | None]:
    """Give each name's folder, or else the part of it that a regular expression matches."""
    if together == "folder":
        return [str(PurePosixPath(name).parent) for name in names]
    try:
        matches = [re.search(together, name) for name in names]
    except re.error as error:
        raise DataError(f"data.together={together!r} is no regular expression: {error}") from error
    keys = [found and found[1 if found.re.groups else 0] for found in matches]
    if not any(keys):
        raise DataError(
            f"data.together={together!r} is neither auto, folder, nor a column of data.table, "
            f"and as a regular expression it matches no name such as {names[0]}"
        )
    return keys


def join_groups(*keys: Sequence[Hashable | None]) -> Array:
    """Number each sample's group by its first row. Samples that share any key are one group.

    >>> join_groups(["a", "a", "b", "c"], [None, 7, 7, None])
    array([0, 0, 0, 3])
    """
    parents = list(range(len(keys[0])))

    def first_of(row: int) -> int:
        while parents[row] != row:
            parents[row] = row = parents[parents[row]]
        return row

    for column in keys:
        first_with: dict[Hashable, int] = {}
        for row, key in enumerate(column):
            if key and first_with.setdefault(key, row) != row:
                one, other = first_of(row), first_of(first_with[key])
                parents[max(one, other)] = min(one, other)
    return np.array([first_of(row) for row in range(len(parents))], np.int64)
