"""What a file of pen strokes holds."""

from typing import NamedTuple

from ...core.samples import Array


class Drawing(NamedTuple):
    strokes: list[Array]  # [n, 2] each, y upwards
    label: str | None
    key: str | None = None  # its name within the file
    writer: str | None = None  # who drew it; the same name in another file is the same person
