"""Random changes to a batch's points, drawn anew for each sample.

A transform is any callable `(points, generator) -> points`. It sees each sample centred on the
origin and measured in voxels. It runs in training only, unless it has `always = True`. The
transforms in `images` work on whole images instead.
"""

from .images import CaffeDeprocess, CaffePreprocess, CenterCrop, MeanStd, NormalizeRange, RandomCrop
from .points import AddNoise, DropPoints, Flip, Jitter, Orient, Rotate, Scale, Shear, Shift
from .scans import DropFeatures, Elastic, JitterFeatures, MixScenes, SingleReturns, Thin, Tilt
from .terrain import Density, Terrain

__all__ = [
    "AddNoise",
    "CaffeDeprocess",
    "CaffePreprocess",
    "CenterCrop",
    "Density",
    "DropFeatures",
    "DropPoints",
    "Elastic",
    "Flip",
    "Jitter",
    "JitterFeatures",
    "MeanStd",
    "MixScenes",
    "NormalizeRange",
    "Orient",
    "RandomCrop",
    "Rotate",
    "Scale",
    "Shear",
    "Shift",
    "SingleReturns",
    "Terrain",
    "Thin",
    "Tilt",
]
