"""Labels and other values for each point, in a file beside the points."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import numpy as np

from ..core.samples import Array
from .arrays import columns_of, read_arrays
from .delimited import COMMENT, NUMBER
from .guards import broken, check_size, reading
from .remarks import passed_over
from .text import checked_text, numbered_lines, open_text


def kitti_label_count(paths: Iterable[Path]) -> int | None:
    """Count the labels in the first `.label` file among `paths`, if there is one."""
    return next((p.stat().st_size // 4 for p in paths if p.suffix.lower() == ".label"), None)


def read_side_file(path: Path, name: str, points: int) -> dict[str, Array]:
    """Read the per-point field `name` from a side file, checking its length against `points`."""
    suffix, size = path.suffix.lower(), path.stat().st_size
    check_size(path, size)
    with reading(path):
        if suffix == ".label":  # SemanticKITTI
            if size != 4 * points:
                raise broken(path, f"expected 4 bytes for each of the scan's {points:,} points")
            classes, objects = np.fromfile(path, "<u2").reshape(-1, 2).T
            return {name: classes, "instance": objects}
        if suffix == ".bin":  # nuScenes
            values = np.fromfile(path, np.uint8)
        else:
            values = read_arrays(path)[""] if suffix == ".npy" else _read_lines(path)
    if values.shape[:1] == (points,) and values.ndim <= 2:
        return columns_of(name, values)
    if name == "label":
        raise broken(path, f"it has {values.size:,} labels, but the scan has {points:,} points")
    passed_over(path, 1, f"array(s) named {name} without a row for each point")
    return {}


def _read_lines(path: Path) -> Array:
    """Read one value per line: numbers, perhaps under a heading, or else names."""
    with open_text(path) as file:
        if any(map(str.strip, file)):  # NumPy warns of an empty file
            file.seek(0)
            with suppress(ValueError):
                return np.loadtxt(file, ndmin=1, comments=None)
        file.seek(0)
        lines = [(line, text.strip(' \t",;')) for line, text in numbered_lines(file.read())]
    kept = [(line, text) for line, text in lines if text and not COMMENT.match(text)]
    words = [(line, text) for line, text in kept if not NUMBER.fullmatch(text)]
    if 2 * len(words) > len(kept):
        values = np.array([checked_text(path, text, line) for line, text in kept], str)
    elif words and words != kept[:1]:
        line, text = words[-1] if words[0] == kept[0] else words[0]
        raise broken(path, f"expected one number, got {text[:40]!r}", line)
    else:
        values = np.array([text.replace(",", ".") for _, text in kept[len(words) :]], float)
    passed_over(path, len(lines) - len(values), "line(s) of headings or comments")
    return values
