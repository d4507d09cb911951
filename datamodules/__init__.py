"""Data sets, and the pipeline that turns their points into batches of sparse tensors."""

from .batches import Batch, Collate, PointBatch, collate
from .datasets import Datasets
from .encoders import ShapeEncoder, StrokeEncoder, VoxelEncoder
from .errors import DataError
from .images import Images
from .noise import sample_noise
from .pendigits import Pendigits
from .readers.clouds import read_cloud
from .samples import Points, Sample
from .scans import Scans
from .shapes import Shapes
from .strokes import Strokes

__all__ = [
    "Batch",
    "Collate",
    "DataError",
    "Datasets",
    "Images",
    "Pendigits",
    "PointBatch",
    "Points",
    "Sample",
    "Scans",
    "ShapeEncoder",
    "Shapes",
    "StrokeEncoder",
    "Strokes",
    "VoxelEncoder",
    "collate",
    "read_cloud",
    "sample_noise",
]
