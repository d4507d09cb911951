"""Data sets, and the pipeline that turns their points into batches of sparse tensors.

Only the LightningDataModules load Lightning, when one of them is first named.
"""

import importlib
from typing import TYPE_CHECKING, Any

from .batching.batches import Batch, PointBatch, TargetBatch
from .batching.collating import Collate, collate
from .core.affine import Affine
from .core.errors import DataError
from .core.noise import sample_noise
from .core.objects import object_targets
from .core.registries import register_data, register_encoder, register_transform
from .core.samples import Points, Sample
from .core.targets import Classes, Instances, Target, Values, Vectors
from .encoders.grid import Encoder, ShapeEncoder, SplatEncoder, StrokeEncoder, VoxelEncoder
from .encoders.scans import ScanEncoder
from .formats.cloud import Cloud
from .formats.point_files import read_cloud, register_format
from .kinds import images, pendigits, shapes, strokes  # noqa: F401 (they register their kinds)
from .kinds.files import FileData
from .kinds.kind import DataKind
from .scans import mix  # noqa: F401 (it registers its kind)
from .simulation import data  # noqa: F401 (so does this)
from .splits.splitting import Splits

if TYPE_CHECKING:
    from .lightning import (
        DataModule,
        Datasets,
        Images,
        Mix,
        Pendigits,
        Scans,
        Shapes,
        Simulated,
        Strokes,
    )

__all__ = [
    "Affine",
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
    "Instances",
    "Mix",
    "Pendigits",
    "PointBatch",
    "Points",
    "Sample",
    "ScanEncoder",
    "Scans",
    "ShapeEncoder",
    "Shapes",
    "Simulated",
    "SplatEncoder",
    "Splits",
    "StrokeEncoder",
    "Strokes",
    "Target",
    "TargetBatch",
    "Values",
    "Vectors",
    "VoxelEncoder",
    "collate",
    "object_targets",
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
