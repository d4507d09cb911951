"""Commands to go on with, such as one that trains on the data with a grid that suits it."""

import math
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from sparselight.datamodules import Collate, FileData, VoxelEncoder
from sparselight.datamodules.core.samples import Array
from sparselight.datamodules.scans.choices import finest_side

from ..runs.hydra_adapter import as_override
from .samples import covered_area, density_of, whole_samples

_POINTS_PER_SITE = 1.5  # in finer voxels, sites have too few neighbours to learn from
_SITES_PER_CROP = 30_000
_MOST_PROBED = 1_000_000  # points


def training_command(
    data: FileData,
    name: str,
    settings: Mapping[str, Any],
    imports: Sequence[str],
    project: str | None,
) -> str:
    """`name` is the data's config, and `settings` are what differs from that."""
    if name == "scans":
        settings = _suggested_grid(data, settings) | dict(settings)
    words = [f"data={as_override(name)}", *_data_words(data, settings)]
    if data.targets.columns and not data.classes:
        words.append("task=regression")
    elif data.labels_points:
        words.append("task=segmentation")
    if data.labels_points:
        words.append("network=unet")
    elif name == "molecules":
        words.append("network=molecules")
    return _command(words, imports, project)


def objects_command(
    data: FileData,
    name: str,
    settings: Mapping[str, Any],
    imports: Sequence[str],
    project: str | None,
) -> str:
    """Give the command that learns the objects of `settings["instance"]`."""
    words = ["experiment=instances", *[f"data={as_override(name)}"] * (name != "scans")]
    words += _data_words(data, settings)
    if data.label or getattr(data, "label_map", None):
        words.append("task.things=[CLASSES_WITH_OBJECTS]")
    return _command(words, imports, project)


def classifying_command(root: Path) -> str:
    """Give the command that classifies airborne lidar with the packaged model."""
    words = ["model=aerial", f"input={root}", "output=classified/", "field=classification"]
    return shlex.join(["sparselight", "predict", *words])


def _data_words(data: FileData, settings: Mapping[str, Any]) -> list[str]:
    named = {"path": data.path, **settings}
    return [f"data.{key}={as_override(value)}" for key, value in named.items()]


def _command(words: list[str], imports: Sequence[str], project: str | None) -> str:
    if imports:
        words.append(f"imports={as_override(imports)}")
    if project:
        words += ["--config-dir", project]
    return shlex.join(["sparselight", "train", *words])


def _suggested_grid(data: FileData, settings: Mapping[str, Any]) -> dict[str, Any]:
    """The default voxel suits aerial lidar in metres, and little else."""
    samples, encoder = whole_samples(data.splits.train), data.encoder
    if len(samples) == 0 or encoder is None:
        return {}
    sample, suggested = samples[len(samples) // 2], dict[str, Any]()
    has_own_grid = any(key.startswith("encoder") for key in settings)
    if not has_own_grid and (voxel := _suggested_voxel(sample.points)):
        suggested["encoder.voxel_size"], encoder = voxel, VoxelEncoder(voxel)
    density = density_of(Collate(encoder).on_grid, [sample])
    sites = density.sites if density else 0
    if "crop_size" not in settings and (crops := _suggested_crops(sample.points, sites)):
        suggested["crop_size"], suggested["crops_per_scan"] = crops
    return suggested


def _suggested_voxel(points: Array) -> float | None:
    """The smallest of 1, 2, 5, 10 and so on at which a site holds more than a point or so."""
    return finest_side([_middle(points)], _POINTS_PER_SITE, (1, 2, 5))


def _suggested_crops(points: Array, sites: float) -> tuple[float, int] | None:
    """A crop's side, and how many cover a scan of so many `sites`. None if it can train whole."""
    count, area = sites / _SITES_PER_CROP, covered_area(points)
    if count < 4 or area == 0:
        return None
    return float(f"{math.sqrt(area / count):.1g}"), math.ceil(count)


def _middle(points: Array) -> Array:
    """A piece of a large scan, as dense as the scan is."""
    if len(points) <= _MOST_PROBED:
        return points
    distances = np.abs(points[:, :2] - np.median(points[:, :2], axis=0)).max(axis=1)
    return points[np.argpartition(distances, _MOST_PROBED)[:_MOST_PROBED]]
