"""Data sets, and the pipeline that turns their points into batches of sparse tensors.

Only the LightningDataModules load Lightning, when one of them is first named.
"""

import importlib
from typing import TYPE_CHECKING, Any

from . import images, pendigits, scans, shapes, strokes  # noqa: F401 (they register their kinds)
from .batches import Batch, Collate, PointBatch, TargetBatch, collate
from .encoders import Encoder, ShapeEncoder, SplatEncoder, StrokeEncoder, VoxelEncoder
from .errors import DataError
from .files import FileData
from .formats.cloud import Cloud
from .formats.clouds import read_cloud, register_format
from .kind import DataKind
from .noise import sample_noise
from .registries import register_data, register_encoder, register_transform
from .samples import Points, Sample
from .scan_encoder import ScanEncoder
from .splitting import Splits
from .targets import Classes, Target, Values

if TYPE_CHECKING:
    from .lightning import DataModule, Datasets, Images, Pendigits, Scans, Shapes, Strokes

__all__ = [
    "Batch",
    "Classes",
    "Cloud",
    "Collate",
    "DataError",
    "DataKind",
    "DataModule",
    "Datasets",
    "Encoder",
    "FileData",
    "Images",
    "Pendigits",
    "PointBatch",
    "Points",
    "Sample",
    "ScanEncoder",
    "Scans",
    "ShapeEncoder",
    "Shapes",
    "SplatEncoder",
    "Splits",
    "StrokeEncoder",
    "Strokes",
    "Target",
    "TargetBatch",
    "Values",
    "VoxelEncoder",
    "collate",
    "read_cloud",
    "register_data",
    "register_encoder",
    "register_format",
    "register_transform",
    "sample_noise",
]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.lightning"), name)
