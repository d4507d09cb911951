"""The draw of the models and runs that were stored without a record of their splits."""

import numpy as np

from .division import FEWEST_SCANS_TO_HOLD_OUT, Candidates, Division, Draws
from .record import Strip
from .splitting import fold_draw, stratified_draw


def as_drawn_then(samples: Candidates, draws: Draws) -> Division:
    """Draw single samples, whatever belongs together, and take strips at the high end of x."""
    division = Division([named or "train" for named in samples.named])
    splits, labels = division.splits, samples.labels

    def hold_out(split: str, fraction: float) -> None:
        rows = division.rows_of("train")
        for row in rows[stratified_draw(labels[rows], fraction, draws.seed)[1]]:
            splits[row] = split

    if "val" not in splits and "test" not in splits:
        hold_out("test", draws.test_fraction)
    rows = np.union1d(division.rows_of("train"), division.rows_of("val"))
    if draws.folds is not None and draws.fold is not None:
        drawn = set(rows[fold_draw(labels[rows], draws.folds, draws.fold, draws.seed)[1]].tolist())
        for row in rows.tolist():
            splits[row] = "val" if row in drawn else "train"
    elif "val" not in splits:
        if not samples.strips_of or len(rows) >= FEWEST_SCANS_TO_HOLD_OUT:
            hold_out("val", draws.val_fraction)
        if samples.strips_of and draws.val_fraction and "val" not in splits:
            return Division(splits, dict.fromkeys(rows.tolist(), Strip.usual(draws.val_fraction)))
    return division
