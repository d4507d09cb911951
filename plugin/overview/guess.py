"""Which kind of data suits a folder, judged by its files."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from sparselight.datamodules import Cloud, DataError
from sparselight.datamodules.formats.arrays import ARRAY_SUFFIXES
from sparselight.datamodules.formats.pens.pen_files import read_drawings
from sparselight.datamodules.formats.text import reading_text_as
from sparselight.datamodules.kinds.cloud_data import CloudData
from sparselight.datamodules.kinds.images import ImageData
from sparselight.datamodules.kinds.strokes import StrokeData
from sparselight.datamodules.reading.features import distinct_names, find_field
from sparselight.datamodules.reading.labels import label_fields
from sparselight.datamodules.scans import ScanData
from sparselight.datamodules.sources.folder_structure import arrange
from sparselight.datamodules.sources.listing import list_files

_SURVEY_SUFFIXES = (".las", ".laz", ".e57", ".ptx", ".bin")
_PEN_FIELDS = ("stroke", "stroke_id", "pen", "pen_down")


def guess_data(root: Path, settings: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
    """The name of a data config, and the settings that it needs besides the user's own."""
    files = list_files(root) if root.is_dir() else [root]
    reading = ("columns", "layout", "exclude", "table", "text_encoding", "train", "val", "test")
    scans = ScanData(root, **{key: settings[key] for key in reading if key in settings})
    clouds, drawings, images = (
        set(filter(kind.finder.accepts, files)) for kind in (scans, StrokeData(), ImageData())
    )
    # A survey may come with several photographs for each scan, and images with a few tables.
    if len(images) > max(len(drawings), 10 * len(clouds - drawings)):
        return "images", {}
    if len(drawings - clouds) > len(clouds - drawings):
        return "strokes", {}
    first = scans.folder.files[0]
    try:
        cloud = scans.reader.cloud_at(first)
    except DataError:
        cloud = None
    if first in drawings and (cloud is None or cloud.points.shape[1] == 2):
        # A pen table with a mistake must not pass for a scan, or the mistake is never told.
        has_strokes = cloud is not None and find_field(cloud, _PEN_FIELDS) is not None
        with reading_text_as(scans.text_encoding):
            if has_strokes or _holds_drawings(first):
                return "strokes", {}
    if cloud is None:  # grids are no clouds
        is_shape = first.suffix.lower() in ARRAY_SUFFIXES or _has_class_folders(scans)
        return "shapes" if is_shape else "scans", {}
    return _kind_of_cloud(scans, cloud, settings)


def _kind_of_cloud(
    scans: CloudData, cloud: Cloud, settings: Mapping[str, Any]
) -> tuple[str, dict[str, Any]]:
    first = scans.folder.files[0]
    group = find_field(cloud, [str(settings.get("group") or "sample")])
    needs = {} if group is None or cloud.group or "group" in settings else {"group": "sample"}
    if group is not None and find_field(cloud, ["element"]) is not None:
        return "molecules", {}
    given = [
        settings.get("label"),
        settings.get("instance"),
        *np.ravel(settings.get("targets") or []),
    ]
    names = [str(name) for name in given if name] or label_fields(cloud)
    answers = [values for name in names if (values := find_field(cloud, [name])) is not None]
    if first.is_dir() or any(_varies_within(values, group) for values in answers):
        return "scans", needs
    is_shape = cloud.faces is not None or group is not None or first.suffix.lower() == ".binvox"
    is_survey = first.suffix.lower() in _SURVEY_SUFFIXES and bool(answers)
    if is_shape or settings.get("table") or (_has_class_folders(scans) and not is_survey):
        return "shapes", needs
    return "scans", needs


def _varies_within(values: Any, group: Any) -> bool:
    """Whether the points of one sample have different values."""
    samples = np.zeros(len(values), int) if group is None else distinct_names(group)[1]
    pairs = np.unique(np.column_stack([samples, distinct_names(values)[1]]), axis=0)
    return len(pairs) > len(np.unique(samples))


def _has_class_folders(data: CloudData) -> bool:
    assert data.path is not None
    sources = arrange(data.path, data.folder.files, {}, {}, []) if data.path.is_dir() else []
    return len({source.folder for source in sources} - {None}) > 1


def _holds_drawings(path: Path) -> bool:
    try:
        return bool(read_drawings(path))
    except DataError:
        return False
