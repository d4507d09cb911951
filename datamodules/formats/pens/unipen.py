"""UNIPEN: pen strokes as text, under keywords that start with a dot."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from ..guards import broken
from ..text import Line, checked_text, number_rows, numbered_lines
from .drawing import Drawing

_SEGMENT = re.compile(r'\.SEGMENT\s+(\S+)\s*([^\s"]*)[^"]*(?:"(.*)")?', re.IGNORECASE)
_PEN_DOWN = re.compile(r"^[^\S\n]*\ufeff?\.PEN_DOWN", re.IGNORECASE | re.MULTILINE)
_RANGE = re.compile(r"(\d+)(?::(\d+))?(?:-(\d+)(?::(\d+))?)?")
_PENDIGITS_COMMENT = re.compile(r"(\d)\s+(\d+)\s+\d+")  # the digit, its writer, a serial number


class _Component(NamedTuple):
    """A run of points with the pen down, or up. Segments refer to them by number."""

    is_down: bool
    writer: str | None
    rows: list[Line]


@dataclass
class _Segment:
    line: int
    level: str
    ranges: str
    label: str | None
    first_of_set: int  # the component that its ranges count from
    start: int  # the component that follows it
    comment: str = ""


def is_unipen(text: str) -> bool:
    return _PEN_DOWN.search(text) is not None


def read_unipen(path: Path, text: str) -> list[Drawing]:
    """Read each segment of the finest level as a drawing. With none, the file is one drawing."""
    components, segments, columns = _parse(path, text)
    traces = [
        number_rows(path, rows, max(columns) + 1, exact=False)[:, columns] if is_down else None
        for is_down, _, rows in components
    ]

    def drawing(
        parts: Sequence[tuple[int, slice]], label: str | None, writer: str | None
    ) -> Drawing:
        strokes = [trace[span] for index, span in parts if (trace := traces[index]) is not None]
        declared = components[parts[0][0]].writer if parts else None
        return Drawing(strokes, label, writer=declared or writer)

    if not segments:
        return [drawing([(index, slice(None)) for index in range(len(traces))], None, None)]
    ends = [*(segment.start for segment in segments[1:]), len(traces)]
    writers = _pendigits_writers(path, segments)
    return [
        drawing(list(_parts(path, segment, end, len(traces))), segment.label, writer)
        for segment, end, writer in zip(segments, ends, writers, strict=True)
    ]


def _parse(path: Path, text: str) -> tuple[list[_Component], list[_Segment], list[int]]:
    """Return the components, the segments of the finest level, and the columns of x and y."""
    components, segments = list[_Component](), list[_Segment]()
    first_of_set, axes, levels, writer = 0, ["X", "Y"], list[str](), None
    for (line, heading), rows in _statements(text):
        written, *words = heading.split()
        keyword, capitals = written.upper(), [word.upper() for word in words]
        if keyword in (".PEN_DOWN", ".PEN_UP") and rows:
            components.append(_Component(keyword == ".PEN_DOWN", writer, rows))
        elif keyword == ".SEGMENT" and (found := _SEGMENT.match(heading)):
            level, ranges, label = found[1].upper(), found[2], found[3]
            segments.append(_Segment(line, level, ranges, label, first_of_set, len(components)))
        elif keyword == ".START_SET":
            first_of_set = len(components)
        elif keyword == ".WRITER_ID":
            name = " ".join(words or [row for _, row in rows[:1]]).strip('"')
            writer = None if name in ("", "?") else checked_text(path, name, line)
        elif keyword == ".COMMENT" and segments:
            segments[-1].comment = segments[-1].comment or " ".join(words)
        elif keyword == ".COORD" and {"X", "Y"} <= set(capitals):
            axes = capitals
        elif keyword == ".HIERARCHY":
            levels = capitals
    present = [segment.level for segment in segments]
    finest = [level for level in levels if level in present][-1:] or present[:1]
    segments = [segment for segment in segments if segment.level in finest]
    for segment in segments:
        checked_text(path, segment.label or "", segment.line)
    return components, segments, [axes.index("X"), axes.index("Y")]


def _statements(text: str) -> list[tuple[Line, list[Line]]]:
    """Pair each line that starts with a keyword with the lines up to the next one."""
    statements: list[tuple[Line, list[Line]]] = []
    for line, written in numbered_lines(text):
        written = written.strip()
        if re.match(r"\.[A-Za-z]", written):
            statements.append(((line, written), []))
        elif statements and not written.startswith("#"):
            statements[-1][1].append((line, written))
    return statements


def _pendigits_writers(path: Path, segments: Sequence[_Segment]) -> list[str | None]:
    """Read the writers from the comment that UCI's Pendigits has under every segment.

    Its two files are by different people, and each numbers them from 1.
    """
    writers: list[str | None] = []
    for segment in segments:
        found = _PENDIGITS_COMMENT.fullmatch(segment.comment)
        if found is None or found[1] != segment.label:
            return [None] * len(segments)
        writers.append(f"{found[2]} of {path.name}")
    return writers


def _parts(path: Path, segment: _Segment, end: int, total: int) -> Iterator[tuple[int, slice]]:
    """Yield a segment's components, each with the points that are meant.

    `3,5-7:20` is component 3, and 5 up to point 20 of 7. With no ranges, they run up to `end`.
    """
    if segment.ranges in ("", "?"):
        yield from ((index, slice(None)) for index in range(segment.start, end))
        return
    first = segment.first_of_set
    for part in segment.ranges.split(","):
        found = _RANGE.fullmatch(part)
        if not found or not int(found[1]) <= int(found[3] or found[1]) < total - first:
            cause = f"the segment's strokes {part[:40]!r} are not in the file"
            raise broken(path, cause, segment.line)
        low, high = int(found[1]), int(found[3] or found[1])
        for index in range(low, high + 1):
            begin = int(found[2] or 0) if index == low else 0
            stop = int(found[4]) + 1 if index == high and found[4] else None
            yield first + index, slice(begin, stop)
