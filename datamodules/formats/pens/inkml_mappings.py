"""The mapping that takes an InkML trace from its device's coordinates onto the canvas."""

from collections.abc import Sequence
from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np

from ...core.samples import Array
from ..guards import broken
from ..text import number

_UPWARDS = np.array([1, -1])  # InkML's y points down, and ours up


def on_canvas(
    path: Path, points: Array, transform: Element, channels: Sequence[str], line: int
) -> Array:
    """Apply a `canvasTransform` to `[n, 2]` points with y upwards. Only an affine one is read.

    Args:
        channels: the trace's channels. Unless the mapping binds others, one per matrix column.
        line: the transform's line number, for errors.
    """
    mapping = transform.find("mapping")  # a second one is the inverse
    kind = "unknown" if mapping is None else mapping.get("type", "unknown")
    if mapping is None or kind in ("identity", "unknown"):
        return points
    text = mapping.findtext("affine") or mapping.findtext("matrix") or ""
    rows = [[number(path, word, line) for word in row.split()] for row in text.split(",")]
    sources = _bindings(mapping, "source") or channels
    row_of = dict(zip(_bindings(mapping, "target") or channels, filter(None, rows), strict=False))
    # Each of the canvas's X and Y, as factors of the source's channels and of 1.
    terms = [
        dict(zip([*sources[: len(row) - 1], "1"], row, strict=False)) if row else {}
        for row in map(row_of.get, "XY")
    ]
    uses_others = any(own[name] for own in terms for name in own.keys() - {"X", "Y", "1"})
    matrix = np.array([[own.get(name, 0) for name in ("X", "Y", "1")] for own in terms])
    is_whole = all(len(row) <= len(sources) + 1 for row in rows) and np.isfinite(matrix).all()
    if kind != "affine" or uses_others or not (is_whole and np.linalg.det(matrix[:, :2])):
        cause = "its canvasTransform is no affine mapping of X and Y"
        raise broken(path, f"{cause}; export the ink with that mapping applied", line)
    mapped: Array = (points * _UPWARDS @ matrix[:, :2].T + matrix[:, 2]) * _UPWARDS
    return mapped


def _bindings(mapping: Element, side: str) -> list[str]:
    """List the channels that a mapping binds on one side, in the order of its columns or rows."""
    binds = [bind for bind in mapping.findall("bind") if side in bind.attrib]
    binds.sort(key=lambda bind: bind.get("column", "").zfill(9))
    return [bind.attrib[side].upper() for bind in binds]
