"""Writing a scan back with more fields, and with every point and field that it had."""

import itertools
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from sparselight.datamodules.readers.cloud import Cloud
from sparselight.datamodules.readers.guards import optional
from sparselight.datamodules.readers.ply import write_ply
from sparselight.datamodules.readers.scanners import open_las
from sparselight.datamodules.samples import Array

from ..utils.errors import ConfigError
from ..utils.files import replacing, write_csv

_LAS = (".las", ".laz")
SUFFIXES = (*_LAS, ".ply", ".csv")

_LONGEST_LAS_NAME = 32


def write_labelled(path: Path, source: Path, cloud: Cloud, added: Mapping[str, Array]) -> None:
    """An old field whose name is taken gets `source_` before it."""
    suffix, fields = path.suffix.lower(), _merged(cloud.fields, added)
    if suffix == ".csv":
        columns = dict(zip("xyz", cloud.points.T, strict=False)) | fields
        write_csv(path, itertools.chain([list(columns)], zip(*columns.values(), strict=True)))
        return
    if text := [name for name, values in fields.items() if values.dtype.kind in "US"]:
        raise ConfigError(f"the field {text[0]} of {source} is text; write a .csv file instead")
    with replacing(path) as file:
        if suffix == ".ply":
            write_ply(file, replace(cloud, fields=fields))
        elif source.suffix.lower() in _LAS:
            _extended_las(source, added).write(file, do_compress=suffix == ".laz")
        else:
            _new_las(path, cloud.points, fields).write(file, do_compress=suffix == ".laz")


def _merged(old: Mapping[str, Array], added: Mapping[str, Array]) -> dict[str, Array]:
    return _renamed(old, added.keys()) | dict(added)


def _renamed(fields: Mapping[str, Array], taken: Collection[str]) -> dict[str, Array]:
    def free(name: str) -> str:
        return free(f"source_{name}") if name in taken or name in fields else name

    return {free(name) if name in taken else name: values for name, values in fields.items()}


def _extended_las(source: Path, added: Mapping[str, Array]) -> Any:
    las = open_las(source)
    old = {name: np.array(las[name]) for name in las.point_format.extra_dimension_names}
    displaced = [name for name in added if name in old]
    if displaced:
        las.remove_extra_dims(displaced)
    merged = _merged(old, added)
    return _with_fields(
        source, las, {k: v for k, v in merged.items() if k in added or k not in old}
    )


def _new_las(path: Path, points: Array, fields: Mapping[str, Array]) -> Any:
    if not np.isfinite(points).all():
        raise ConfigError(f"{path}: LAS cannot hold non-finite points; write a .ply file instead")
    laspy = optional("laspy", "laspy[lazrs]", path)
    points = np.pad(points, ((0, 0), (0, 3 - points.shape[1])))
    header = laspy.LasHeader(point_format=6, version="1.4")
    if len(points):
        header.offsets = np.floor(points.min(axis=0))
        # The finest decimal step with which 32 bits span the scan.
        spans = np.maximum(points.max(axis=0) - header.offsets, 1)
        header.scales = 10.0 ** np.ceil(np.log10(spans / 2**31 * 1.01))
    las = laspy.LasData(header, laspy.PackedPointRecord.zeros(len(points), header.point_format))
    las.x, las.y, las.z = points.T
    return _with_fields(path, las, _renamed(fields, set(header.point_format.dimension_names)))


def _with_fields(path: Path, las: Any, fields: Mapping[str, Array]) -> Any:
    laspy = optional("laspy", "laspy[lazrs]", path)
    if long := [name for name in fields if len(name.encode()) > _LONGEST_LAS_NAME]:
        raise ConfigError(f"{path}: LAS cannot hold the name {long[0]}; write a .ply file instead")
    stand_ins = {"bool": "uint8", "float16": "float32"}
    las.add_extra_dims(
        [
            laspy.ExtraBytesParams(name, stand_ins.get(values.dtype.name, values.dtype.name))
            for name, values in fields.items()
        ]
    )
    for name, values in fields.items():
        las[name] = values
    return las
