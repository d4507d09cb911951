"""Writing predictions: one table for whole samples, or each scan again with more fields."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from sparselight.datamodules.core.errors import note
from sparselight.datamodules.formats.cloud import renamed_fields
from sparselight.datamodules.kinds.files import FileData
from sparselight.datamodules.kinds.inputs import Input

from ..utils.errors import ConfigError
from ..utils.files import write_csv
from .decoders import Prediction
from .destinations import Outputs, names_a_file, with_progress
from .predictor import Predictor
from .scans.job import ScanOptions, write_scans


def keep_heads_for_one_file(predictor: Predictor) -> None:
    """Stop predicting the heads whose rows, for points or for samples, are not the task's own."""
    decoders, per_point = predictor.decoders, predictor.per_point
    if left_out := [name for name, own in decoders.each.items() if own.per_point != per_point]:
        rows = "sample" if per_point else "point"
        note(f"Not written, since they have a row for each {rows}: the heads {', '.join(left_out)}")
    predictor.decoders = decoders.mapped(lambda name, own: None if name in left_out else own)


def predict_files(
    predictor: Predictor,
    files: Sequence[Path],
    output: Path,
    outputs: Outputs | None = None,
    options: ScanOptions | None = None,
) -> list[Path]:
    """Give the files that were written. No input is ever replaced."""
    outputs = (outputs or Outputs()).protecting(files)
    if isinstance(predictor.data, FileData):
        outputs = outputs.protecting(
            p for file in files for p in predictor.data.finder.companions(file)
        )
    if predictor.per_point:
        return write_scans(predictor, files, output, outputs, options or ScanOptions())
    inputs = (predictor.data.input_from_file(file) for file in with_progress(files))
    return _write_table(output, outputs, _rows(predictor, map(str, files), inputs))


def predict_split(
    predictor: Predictor, name: str, samples: Sequence[Any], output: Path, outputs: Outputs
) -> list[Path]:
    """Write one table for samples that come from no file. `name` stands in its first column."""
    inputs = (Input([samples[row]], [str(row)]) for row in range(len(samples)))
    return _write_table(output, outputs, _rows(predictor, [name] * len(samples), inputs))


def predict_batches(
    predictor: Predictor, name: str, batches: Iterable[Any], output: Path, outputs: Outputs
) -> list[Path]:
    """Write one table for a user's own loader, whose samples or points are numbered throughout."""

    def rows() -> Iterator[Sequence[Any]]:
        place, count = ["file", "point" if predictor.per_point else "sample"], 0
        for index, batch in enumerate(batches):
            columns = _columns(predictor, predictor.on_batch(batch), place)
            if index == 0:
                yield [*place, *columns]
            for cells in zip(*columns.values(), strict=True):
                yield [name, count, *map(_text, cells)]
                count += 1

    return _write_table(output, outputs, rows())


def _write_table(output: Path, outputs: Outputs, rows: Iterator[Sequence[Any]]) -> list[Path]:
    """The `rows` are predicted only if the table is to be written."""
    target = table_target(output, outputs)
    if outputs.skips(target):
        note(f"Skipping {target}, which exists")
        return []
    write_csv(target, rows, overwrite=outputs.overwrite)
    return [target]


def _columns(predictor: Predictor, prediction: Prediction, taken: list[str]) -> dict[str, Any]:
    return renamed_fields(predictor.decoders.table_columns(prediction), taken)


def _rows(
    predictor: Predictor, names: Iterable[str], inputs: Iterable[Input]
) -> Iterator[Sequence[Any]]:
    place = ["file", "sample", "point"] if predictor.per_point else ["file", "sample"]
    has_header = False
    for (given, prediction), name in zip(predictor.stream(inputs), names, strict=True):
        columns = _columns(predictor, prediction, place)
        if not has_header:
            yield [*place, *columns]
            has_header = True
        keys: Sequence[Any] = given.keys or range(len(given.samples))
        for row, cells in enumerate(zip(*columns.values(), strict=True)):
            where = [keys[0], row] if predictor.per_point else [keys[row]]
            yield [name, *where, *map(_text, cells)]


def _text(cell: Any) -> Any:
    if not isinstance(cell, np.floating):
        return cell
    if np.isnan(cell):
        return ""
    return f"{cell:.10g}" if cell.itemsize == 8 else f"{cell:.6g}"


def table_target(output: Path, outputs: Outputs) -> Path:
    """Give the table's path, or refuse it."""
    if not names_a_file(output):
        output = output / "predictions.csv"
    if output.suffix.lower() != ".csv":
        raise ConfigError(f"output: the labels of whole samples go into a .csv file, got {output}")
    outputs.check(output)
    return output
