"""A cloud from another format as LAS 1.4 points, in the standard fields where its own fit."""

import datetime
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from sparselight.utils.errors import ConfigError

from ...core.samples import Array
from ..cloud import Cloud, field_key
from ..crs import stated_crs
from ..guards import optional
from ..remarks import passed_over
from .crs import crs_record
from .header import STANDARD_GPS_TIME, LasFile, blank_header
from .points import standard_part

_RGB = ("red", "green", "blue")
_OTHER_NAMES = {
    "classification": ["class"],
    "number_of_returns": ["num_returns"],
    "edge_of_flight_line": ["flight_line_edge"],
    "scanner_channel": ["scan_channel"],
    "red": ["r", "diffuse_red"],
    "green": ["g", "diffuse_green"],
    "blue": ["b", "diffuse_blue"],
    "nir": ["infrared", "near_infrared"],
}
_SECONDS_IN_A_WEEK = 7 * 24 * 3600
_COARSEST_STEP = 0.001


def new_las(path: Path, cloud: Cloud) -> tuple[LasFile, Array, dict[str, Array]]:
    """Encode a cloud; return the header, `[N, point_size]` bytes and the leftover fields."""
    laspy = optional("laspy", path)
    others = dict(cloud.fields)
    standard = _take_colours(others, _RGB) | _take_colours(others, ("nir",))
    point_format = laspy.PointFormat(8 if "nir" in standard else 7 if standard else 6)
    for dimension in laspy.PointFormat(6).dimensions[3:]:
        name = _find(others, dimension.name)
        if name is not None and _fits(others[name], dimension):
            standard[dimension.name] = others.pop(name)
    count = len(cloud.points)
    standard.setdefault("return_number", np.ones(count))
    standard.setdefault(
        "number_of_returns", np.full(count, standard["return_number"].max(initial=1))
    )
    if cloud.withheld is not None:
        standard["withheld"] = np.logical_or(cloud.withheld, standard.get("withheld", False))

    header = blank_header(point_format)
    today = datetime.datetime.now(datetime.timezone.utc).timetuple()
    header["year"], header["day_of_year"] = today.tm_year, today.tm_yday
    header["system"], header["software"] = b"OTHER", b"sparselight"
    times = standard.get("gps_time", np.zeros(0))
    if ((times < 0) | (times > _SECONDS_IN_A_WEEK)).any():
        header["global_encoding"] |= np.uint16(STANDARD_GPS_TIME)
    others |= {f"axis{axis}": cloud.points[:, axis] for axis in range(3, cloud.points.shape[1])}
    passed_over(path, 0 if cloud.faces is None else len(cloud.faces), "face(s), which LAS lacks,")

    crs = stated_crs(cloud)
    records = (crs_record(crs),) if crs else ()
    las = LasFile(path, header, point_format, count, records)
    rows = np.zeros((count, point_format.size), np.uint8)
    if count:
        store_coordinates(path, las, rows, cloud.points[:, :3])
        points = standard_part(las, rows)
        for name, values in standard.items():
            points[name] = values.astype(np.float64 if name == "gps_time" else np.int64)
    return las, rows, others


def choose_steps(path: Path, points: Array) -> tuple[Array, Array]:
    """Choose offsets, and the finest decimal scales with which 32 bits span the points."""
    offsets = np.floor(points.min(axis=0))
    spans = np.maximum(points.max(axis=0) - offsets, 1)
    scales = 10.0 ** np.ceil(np.log10(spans / 2**31 * 1.01))
    for axis in np.flatnonzero(scales > _COARSEST_STEP):
        steps = (points[:, axis] - offsets[axis]) / scales[axis]
        if np.abs(steps - steps.round()).max() * scales[axis] > _COARSEST_STEP / 2:
            raise ConfigError(
                f"{path}: the points lie so far apart that LAS would round them to steps of "
                f"{scales[axis]:g}; write a .ply file instead"
            )
    return offsets, scales


def store_coordinates(path: Path, las: LasFile, rows: Array, points: Array) -> None:
    """Put `points` in the `rows`, and the scales and offsets that suit them in the header."""
    header = las.header
    points = np.pad(points.astype(np.float64), ((0, 0), (0, 3 - points.shape[1])))
    header["offsets"], header["scales"] = choose_steps(path, points)
    steps = np.round((points - header["offsets"]) / header["scales"])
    stored = standard_part(las, rows)
    for axis, values in zip("XYZ", steps.T, strict=True):
        stored[axis] = values.astype(np.int32)


def _find(fields: Mapping[str, Array], standard_name: str) -> str | None:
    if standard_name in fields:
        return standard_name
    keys = map(field_key, [standard_name, *_OTHER_NAMES.get(standard_name, [])])
    return next((name for key in keys for name in fields if field_key(name) == key), None)


def _fits(values: Array, dimension: Any) -> bool:
    if dimension.name == "gps_time":
        return values.dtype.kind == "f" or _are_whole(values, -(2**53), 2**53)
    if dimension.name == "scan_angle" and values.dtype != np.int16:
        return False  # it may be in degrees, and not in LAS's steps of 0.006 degrees
    if dimension.name in ("return_number", "number_of_returns") and not values.any():
        return False  # returns count from 1
    return _are_whole(values, dimension.min, dimension.max)


def _are_whole(values: Array, lowest: int, highest: int) -> bool:
    numbers = values.astype(np.float64)
    return bool(((lowest <= numbers) & (numbers <= highest) & (numbers == numbers.round())).all())


def _take_colours(fields: dict[str, Array], channels: tuple[str, ...]) -> dict[str, Array]:
    """Move these channels out of `fields` as 16-bit values, if all are there and are colours."""
    names = [name for channel in channels if (name := _find(fields, channel)) is not None]
    if len(names) < len(channels):
        return {}
    colours = np.stack([fields[name] for name in names])
    if colours.dtype.kind == "f" and ((colours >= 0) & (colours <= 1)).all():
        colours = np.round(colours.astype(np.float64) * 65535)
    elif _are_whole(colours, 0, 255):
        colours = colours.astype(np.uint16) * 256  # the specification's factor
    elif not _are_whole(colours, 0, 65535):
        return {}
    for name in names:
        del fields[name]
    return dict(zip(channels, colours, strict=True))
