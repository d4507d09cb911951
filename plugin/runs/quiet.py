"""Keeping Lightning's console output to what a user can act on."""

import logging
import warnings

LOGGERS = ("pytorch_lightning", "lightning_fabric", "lightning.pytorch", "lightning.fabric")


def quieten_lightning() -> None:
    """Drop advice that does not apply to sparse batches, and notes on unused hardware."""
    for name in LOGGERS:
        logging.getLogger(name).setLevel(logging.WARNING)
    for message in (
        "does not have many workers",
        "is smaller than the logging interval",
        "LeafSpec",
        "`broadcast_buffers` is deprecated",
        "but have no `val_dataloader`",
        "exists and is not empty",
        "The `srun` command is available",
        "sync_dist=True",
        "in eval mode at the start of training",  # frozen norms
        "callbacks used to create the checkpoint",  # weight averaging, once training is over
        "it is recommended to use `Trainer",
        "use `DistributedSampler` with the dataloaders",
        "Total length of `list` across ranks is zero",
    ):
        warnings.filterwarnings("ignore", f".*{message}")
