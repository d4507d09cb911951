"""Scores, tables and figures of a confusion matrix whose rows are targets."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from matplotlib.figure import Figure
from torch import Tensor

from ..utils.files import csv_line, write_csv, write_lines
from ..utils.result_files import ConfusionTables

_MOST_DRAWN = 30
_MOST_PAIRS = 100
_TABLED = 20_000


def class_scores(matrix: Tensor, ruled_out: Tensor | int = 0) -> dict[str, Tensor]:
    """Each class's precision, recall and F1; NaN for a class that no target has.

    `ruled_out` counts each class's wrong predictions where a label stands for several classes.
    """
    support, predicted = matrix.sum(1), matrix.sum(0) + ruled_out
    hits = matrix.diagonal().double().where(support > 0, torch.nan)
    return {
        "precision": hits / predicted.clamp(min=1),
        "recall": hits / support,
        "f1": 2 * hits / (support + predicted),
    }


def macro_scores(matrix: Tensor, ruled_out: Tensor | int = 0) -> dict[str, Tensor]:
    """Means over the classes that the targets have, so that the predictions do not choose them."""
    scores = class_scores(matrix, ruled_out)
    return {f"macro_{name}": each.nanmean().float() for name, each in scores.items()}


def confused_pairs(matrix: Tensor) -> list[tuple[int, int, int]]:
    """(target, prediction, count), the most frequent first."""
    places = matrix.nonzero()
    places = places[places[:, 0] != places[:, 1]]
    counts, order = matrix[places.unbind(1)].sort(descending=True, stable=True)
    top = zip(places[order[:_MOST_PAIRS]].tolist(), counts.tolist(), strict=False)
    return [(target, prediction, count) for (target, prediction), count in top]


def write_tables(
    files: ConfusionTables,
    matrix: Tensor,
    soft: Tensor,
    names: Sequence[str],
    ruled_out: Tensor | int = 0,
) -> None:
    write_lines(files.counts, _matrix_lines(matrix, names, decimals=0), overwrite=True)
    write_lines(files.soft, _matrix_lines(soft, names, decimals=4), overwrite=True)
    scores = class_scores(matrix, ruled_out) | {"support": matrix.sum(1)}
    columns = [
        ["" if math.isnan(value) else round(value, 6) for value in column.tolist()]
        for column in scores.values()
    ]
    write_csv(
        files.classes, [("class", *scores), *zip(names, *columns, strict=True)], overwrite=True
    )
    pairs = [(names[t], names[p], count) for t, p, count in confused_pairs(matrix)]
    write_csv(files.pairs, [("target", "prediction", "count"), *pairs], overwrite=True)


def draw_matrix(matrix: Tensor, names: Sequence[str], soft: Tensor | None = None) -> Figure:
    """The counts, or with `soft` the mean probability that each class gets.

    Of many classes, only those in the most confused pairs, so that the names stay readable.
    """
    shown = list(range(len(names)))
    title = "Colour: share of the row" if soft is None else "Mean probability, in %"
    if len(names) > _MOST_DRAWN:
        worst = [index for pair in confused_pairs(matrix) for index in pair[:2]]
        shown = sorted(list(dict.fromkeys(worst + shown))[:_MOST_DRAWN])
        title = f"The {_MOST_DRAWN} most confused of {len(names):,} classes. {title}"
    rows = (matrix if soft is None else soft.nan_to_num())[shown]
    shares = rows[:, shown] / rows.sum(1, keepdim=True).clamp(min=1e-12)
    counts = rows[:, shown] if soft is None else (100 * shares).round()
    side = 4 + 0.22 * len(shown)
    figure = Figure(figsize=(side, side), layout="constrained")
    axes = figure.subplots()
    axes.imshow(shares.numpy(), cmap="Blues", vmin=0, vmax=1)
    labels = [names[i] if len(names[i]) <= 24 else names[i][:23] + "…" for i in shown]
    upright = max(map(len, labels)) <= 2
    axes.set_xticks(range(len(shown)), labels, rotation=0 if upright else 90, parse_math=False)
    axes.set_yticks(range(len(shown)), labels, parse_math=False)
    axes.set(xlabel="Prediction", ylabel="Target", title=title)
    for row, column in counts.nonzero().tolist():
        style = {"color": "white" if shares[row, column] > 0.5 else "black", "ha": "center"}
        size = 9 if len(shown) <= 12 else 6
        axes.text(column, row, str(int(counts[row, column])), style, va="center", size=size)
    return figure


def _matrix_lines(matrix: Tensor, names: Sequence[str], decimals: int) -> Iterator[str]:
    """Millions of cells are small numbers, whose text is looked up rather than formatted."""

    def text(units: int) -> str:
        return f"{units / 10**decimals:.{decimals}f}" if units else "0"

    table = np.array([text(units) for units in range(min(_TABLED, matrix.numel()))], object)
    yield csv_line(["target \\ prediction", *names])
    for name, row in zip(names, matrix, strict=True):
        units = torch.round(row.double().nan_to_num() * 10**decimals).long().numpy()
        cells = table[np.minimum(units, len(table) - 1)]
        for column in np.flatnonzero(units >= len(table)):
            cells[column] = text(units[column])
        yield ",".join([csv_line([name]), *cells.tolist()])
