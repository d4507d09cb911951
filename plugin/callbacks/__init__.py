"""Lightning callbacks. They work with any LightningModule and Trainer."""

from .inspection import Inspection

__all__ = ["Inspection"]
