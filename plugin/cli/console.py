"""What the commands print."""

import logging
import re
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
        "`broadcast_buffers` is deprecated",
        "but have no `val_dataloader`",
        "You have overridden `transfer_batch_to_device`",
        "exists and is not empty",
        "The `srun` command is available",
        "sync_dist=True",
        "it is recommended to use `Trainer",
        "use `DistributedSampler` with the dataloaders",
        "Total length of `list` across ranks is zero",
    ):
        warnings.filterwarnings("ignore", f".*{message}")


def format_value(key: str, value: float) -> str:
    is_share = re.search("accuracy|iou|macro", key)
    return format(
        value, ".2%" if is_share else ",.0f" if value >= 1000 or key == "parameters" else ".4f"
    )


def format_metrics(metrics: Mapping[str, float]) -> str:
    """A row for each metric, and a column for each split that was scored."""
    keys = [key.partition("/") for key in metrics if key.startswith(("val/", "test/"))]
    splits = list(dict.fromkeys(split for split, _, _ in keys))
    rows = [["", *splits]]
    for name in sorted(
        {name for _, _, name in keys} - {"macro_precision", "macro_recall", "objective"}
    ):
        scored = (f"{split}/{name}" for split in splits)
        rows.append(
            [name, *(format_value(name, metrics[k]) if k in metrics else "" for k in scored)]
        )
    return format_table(rows) if splits else "Nothing was scored."


def print_run(metrics: Mapping[str, float], folder: Path) -> None:
    print(f"\nTrained {metrics['parameters']:,.0f} parameters in {metrics['seconds']:.0f} s.\n")
    print(format_metrics(metrics))
    print(f"\nRun folder:   {folder}")
    print(f"TensorBoard:  tensorboard --logdir {shlex.quote(str(folder))}")
