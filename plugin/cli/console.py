"""What the commands print."""

import logging
import shlex
import warnings
from collections.abc import Mapping
from pathlib import Path

from ..utils.table import format_table


def quieten_lightning() -> None:
    """Drop advice that does not apply to sparse batches, and notes on unused hardware."""
    for name in ("pytorch_lightning", "lightning_fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    for message in (
        "does not have many workers",
        "is smaller than the logging interval",
        "LeafSpec",
        "Total length of `list` across ranks is zero",
    ):
        warnings.filterwarnings("ignore", f".*{message}")


def format_metrics(metrics: Mapping[str, float]) -> str:
    """One row for each split that was scored."""
    splits = [split for split in ("val", "test") if any(k.startswith(f"{split}/") for k in metrics)]
    names = list(dict.fromkeys(k.partition("/")[2] for k in metrics if k.split("/")[0] in splits))

    def cell(key: str) -> str:
        if key not in metrics:
            return ""
        value = metrics[key]
        return format(value, ".2%" if "accuracy" in key else ",.0f" if value > 1000 else ".4f")

    rows = [[split, *(cell(f"{split}/{name}") for name in names)] for split in splits]
    return format_table([["", *names], *rows]) if rows else "Nothing was scored."


def print_run(metrics: Mapping[str, float], folder: Path) -> None:
    print(f"\nTrained {metrics['parameters']:,.0f} parameters in {metrics['seconds']:.0f} s.\n")
    print(format_metrics(metrics))
    print(f"\nRun folder:   {folder}")
    print(f"TensorBoard:  tensorboard --logdir {shlex.quote(str(folder))}")
