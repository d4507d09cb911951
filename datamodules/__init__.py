"""Data sets, and the pipeline that turns their points into batches of sparse tensors."""

from .batches import Batch, Collate
from .encoders import StrokeEncoder
from .errors import DataError
from .module import PointDataModule, Splits
from .pendigits import Pendigits
from .samples import Points, Sample

__all__ = [
    "Batch",
    "Collate",
    "DataError",
    "Pendigits",
    "PointDataModule",
    "Points",
    "Sample",
    "Splits",
    "StrokeEncoder",
]
