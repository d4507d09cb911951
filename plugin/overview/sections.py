"""The parts of the report, as text."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from ..utils.table import format_table
from .fields import FieldRange
from .samples import Density, SplitCounts


def files_line(files: Sequence[Path]) -> str:
    kinds = Counter("folder(s)" if file.is_dir() else file.suffix.lower() for file in files)
    return "Files: " + ", ".join(f"{count:,} {kind}" for kind, count in kinds.most_common())


def field_table(ranges: Mapping[str, FieldRange], read: int, total: int) -> str:
    rows = [["field", "type", "lowest", "highest", "missing", "files"]]
    for name, own in ranges.items():
        has_range = own.lowest <= own.highest
        limits = [_number(limit) if has_range else "" for limit in (own.lowest, own.highest)]
        rows.append([printable(name), own.kind, *limits, f"{own.missing:,}", f"{own.files:,}"])
    values = ["values", *(printable(own.listed()) for own in ranges.values())]
    width = len((lines := format_table(rows, 2).splitlines())[0])
    table = (f"{line:{width}}  {own}".rstrip() for line, own in zip(lines, values, strict=True))
    scope = "" if read == total else f", in {read:,} of the {total:,} files"
    return "\n".join([f"Fields{scope}:", *table])


def split_table(counts: Mapping[str, SplitCounts], root: Path) -> str:
    rows = [["split", "first file", "files", "samples", "points"]]
    for split, own in counts.items():
        numbers = (f"{count:,}" for count in (len(own.files), own.samples, own.points))
        rows.append([split, name_under(root, own.files[0]) if own.files else "", *numbers])
    has_points = any(own.points for own in counts.values())
    return format_table([row if has_points else row[:-1] for row in rows], 2)


def class_table(counts: Mapping[str, SplitCounts], classes: Sequence[str], unit: str) -> str:
    table = np.column_stack([own.labels for own in counts.values()])
    rows = [["class", *counts, "share"]]
    for name, row in zip([*map(printable, classes), "(ignored)"], table, strict=True):
        share = f"{row.sum() / max(table.sum(), 1):.1%}"
        rows.append([name, *(f"{count:,}" for count in row), share])
    rows = rows if table[-1].any() else rows[:-1]
    return f"{len(classes):,} classes, with their {unit}:\n{format_table(rows)}"


def target_table(counts: Mapping[str, SplitCounts]) -> str:
    rows = [["target", "split", "lowest", "highest"]]
    for split, own in counts.items():
        rows += ([printable(n), split, *map(_number, ends)] for n, ends in own.targets.items())
    return format_table(rows, 2)


def density_lines(density: Density, grid: str) -> str:
    lines = [f"Density: the median sample has {density.points:,.0f} points"]
    if density.points_per_area is not None:
        lines[0] += f", at {density.points_per_area:,.4g} to a square unit of x and y"
    lines.append(f"{grid} it has {density.sites:,.0f} sites")
    if density.cells:
        lines[1] += f", {100 * density.sites / density.cells:.2g}% of the cells"
    return ".\n".join(lines) + "."


def name_under(root: Path, file: Path) -> str:
    return printable(file.name if file == root else file.relative_to(root).as_posix())


def printable(text: str) -> str:
    """A file's own text must not move the cursor or break a table's row."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def _number(value: float) -> str:
    return f"{value:.10g}" if abs(value) >= 1e4 else f"{value:.6g}"
