"""Where each predicted scan goes."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from sparselight.datamodules.formats.crs_files import prj_file
from sparselight.datamodules.formats.point_files import WRITERS

from ...utils.errors import ConfigError
from ..destinations import Outputs, name_with, names_a_file


class OutputPath(NamedTuple):
    """The output of one scan.

    Attributes:
        path: the file to write.
        table: the CSV file that takes the scan if the format of `path` cannot hold it.
    """

    path: Path
    table: Path | None = None

    @property
    def paths(self) -> list[Path]:
        return [self.path, self.table] if self.table else [self.path]

    @property
    def crs_files(self) -> list[Path]:
        """The files that state a CRS beside its tables already."""
        files = (prj_file(path) for path in self.paths if path.suffix.lower() == ".csv")
        return [file for file in files if os.path.lexists(file)]


def scan_targets(files: Sequence[Path], output: Path, outputs: Outputs) -> dict[Path, OutputPath]:
    """Give one scan the named file, or give each its input's place under a folder."""
    if names_a_file(output):
        _check_named_file(output, len(files))
        return {files[0]: OutputPath(output)}
    absolute = {file: Path(os.path.abspath(file)) for file in files}
    root = os.path.commonpath([path.parent for path in absolute.values()])
    sources: dict[Path, Path] = {}
    for file, path in absolute.items():
        target = output / path.parent.relative_to(root) / _output_name(path)
        if (first := sources.setdefault(target, file)) != file:
            raise ConfigError(f"output: both {first} and {file} would be written to {target}")
    targets = {}
    for target, file in sources.items():
        table = target.with_name(name_with(absolute[file].name, ".csv.prj").removesuffix(".prj"))
        is_spare = target.suffix.lower() != ".csv" and table not in sources
        targets[file] = OutputPath(
            target, table if is_spare and not outputs.is_input(table) else None
        )
    return targets


def _check_named_file(output: Path, count: int) -> None:
    if output.suffix.lower() not in WRITERS:
        raise ConfigError(
            f"output: a scan is written as {', '.join(sorted(WRITERS))}, not as {output.suffix}; "
            f"for a folder of that name, write {output}/"
        )
    if count > 1:
        raise ConfigError(f"output: {count} scans need a folder, got {output}")


def _output_name(source: Path) -> str:
    if source.is_dir() or source.suffix.lower() not in WRITERS:
        return name_with(source.name, ".ply")
    if source.name.lower().endswith(".copc.laz"):
        # The output is plain LAZ. It must not take the name of another scan beside the source.
        stem = source.name[: -len(".copc.laz")]
        is_taken = source.with_name(stem + source.suffix).exists()
        return f"{stem}_copc{source.suffix}" if is_taken else stem + source.suffix
    return source.name
