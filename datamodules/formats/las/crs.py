"""A LAS file's coordinate reference system (CRS), from its WKT or its GeoTIFF keys."""

import struct
from functools import lru_cache
from typing import Any

from ..crs import CrsError, as_wkt, exact_length, local_wkt, parse_crs, with_heights
from ..units import unit_name
from .header import WKT, Kind, LasFile, VariableRecord

WKT_RECORD = Kind(b"LASF_Projection", 2112)
GEO_KEYS = Kind(b"LASF_Projection", 34735)
_GEO_DOUBLES = Kind(b"LASF_Projection", 34736)
_LIBLAS_WKT_RECORD = Kind(b"liblas", 2112)
CRS_KINDS = (WKT_RECORD, GEO_KEYS, _GEO_DOUBLES, _LIBLAS_WKT_RECORD)

# GeoTIFF's keys, and some of their values.
_MODEL = 1024
_GEODETIC_CRS, _GEOCENTRIC_UNIT, _GEOCENTRIC_UNIT_SIZE, _ANGULAR_UNIT = 2048, 2052, 2053, 2054
_PROJECTED_CRS, _PROJECTION_METHOD, _PROJECTED_UNIT, _PROJECTED_UNIT_SIZE = 3072, 3075, 3076, 3077
_VERTICAL_CRS, _VERTICAL_UNIT = 4096, 4099
_PROJECTED_MODEL, _GEOGRAPHIC_MODEL, _GEOCENTRIC_MODEL = 1, 2, 3
_USER_DEFINED = 32767
_WGS84, _WGS84_GEOCENTRIC = 4326, 4978
# Mercator, polar stereographic and the maps of the world, whose scale may be far from 1.
_STRETCHING_METHODS = {7, 15, 17, 19, 20, 21, 23, 24, 25, 28}
_UNKNOWN = "unknown GeoTIFF keys"  # `parse_crs` fails on this, so the scan is refused


def crs_of(las: LasFile) -> str | None:
    """Return the text of the file's CRS, which `parse_crs` may still refuse."""
    wkt = _last_record(las, WKT_RECORD) or _last_record(las, _LIBLAS_WKT_RECORD)
    texts = [
        wkt.partition(b"\0")[0].decode(errors="replace").strip(" \r\n'"),
        _wkt_of_geo_keys(_last_record(las, GEO_KEYS), _last_record(las, _GEO_DOUBLES)),
    ]
    if not las.header["global_encoding"] & WKT:  # without the WKT bit, GeoTIFF keys come first
        texts.reverse()
    return _merge_crs(*filter(None, texts))


def crs_record(text: str) -> VariableRecord:
    return VariableRecord(WKT_RECORD, as_wkt(text).encode() + b"\0", b"OGC coordinate system WKT")


@lru_cache(maxsize=64)
def _merge_crs(*texts: str) -> str | None:
    """Pick the first CRS with x and y, adding the height unit of another if it has none."""
    understood = {}
    for text in texts:
        try:
            understood[text] = parse_crs(text)
        except CrsError:
            continue
    first = next((text for text, crs in understood.items() if crs.horizontal is not None), None)
    if first is None:
        return next((text for text in texts if text not in understood), texts[0] if texts else None)
    own = understood[first]
    for other in understood.values():
        is_agreeing = other.horizontal is None or other.unit == own.unit
        if other.height_unit and not own.height_unit and is_agreeing:
            return with_heights(first, other.height_unit, other.is_depth)
    return first


@lru_cache(maxsize=64)
def _wkt_of_geo_keys(directory: bytes, doubles: bytes) -> str | None:
    try:
        keys = _geo_keys(directory, doubles)
        horizontal = _horizontal_wkt(keys)
        code, unit = keys.get(_VERTICAL_CRS), _unit_of(keys.get(_VERTICAL_UNIT))
    except (ImportError, RuntimeError, ValueError, struct.error):  # pyproj's are RuntimeErrors
        return _UNKNOWN
    try:
        vertical = parse_crs(f"EPSG:{code}") if code not in (None, _USER_DEFINED) else None
    except CrsError:  # GeoTIFF 1.0 has codes of datums here, which imply no unit
        vertical = None
    if vertical and vertical.horizontal is None and unit in (None, vertical.height_unit):
        return with_heights(horizontal, f"EPSG:{code}")
    if unit := unit or (vertical.height_unit if vertical else None):
        return with_heights(horizontal, unit, bool(vertical and vertical.is_depth))
    return horizontal


def _horizontal_wkt(keys: dict[int, float]) -> str | None:
    model = keys.get(_MODEL)
    code = keys.get(_PROJECTED_CRS)
    # Writers also call the model geographic because the projection's base is.
    if code or model == _PROJECTED_MODEL or (model is None and _PROJECTED_UNIT in keys):
        unit = _unit_of(keys.get(_PROJECTED_UNIT), keys.get(_PROJECTED_UNIT_SIZE))
        if code not in (None, _USER_DEFINED):
            return _wkt_in_unit(code, unit)
        if keys.get(_PROJECTION_METHOD) in _STRETCHING_METHODS:
            raise ValueError("a projection of its own")
        return local_wkt((unit, unit, unit)) if unit else None
    code = keys.get(_GEODETIC_CRS)
    code = None if code == _USER_DEFINED else code  # any ellipsoid serves a local frame
    if model == _GEOCENTRIC_MODEL:
        is_geocentric = code and parse_crs(f"EPSG:{code}").horizontal.is_geocentric
        unit = _unit_of(keys.get(_GEOCENTRIC_UNIT), keys.get(_GEOCENTRIC_UNIT_SIZE))
        return _wkt_in_unit(code if code and is_geocentric else _WGS84_GEOCENTRIC, unit)
    if model == _GEOGRAPHIC_MODEL or (model is None and code):
        return _wkt_in_unit(code or _WGS84, _unit_of(keys.get(_ANGULAR_UNIT), kind="angular"))
    return None


def _wkt_in_unit(code: float, size: float | None) -> str:
    """Return the WKT of an EPSG code, with its unit replaced by one of this `size`.

    The unit's key wins, as surveys in feet often name the code of the same CRS in metres.
    """
    import pyproj

    crs = pyproj.CRS.from_epsg(int(code))
    own = crs.axis_info[0].unit_conversion_factor
    if size is None or abs(size / own - 1) < 1e-7:
        return str(crs.to_wkt())
    parts: Any = crs.to_json_dict()
    del parts["id"]
    kind, name = ("AngularUnit", "angle") if crs.is_geographic else ("LinearUnit", unit_name(size))
    for axis in parts["coordinate_system"]["axis"][: 3 if crs.is_geocentric else 2]:
        axis["unit"] = {"type": kind, "name": name, "conversion_factor": size}
    return str(pyproj.CRS.from_json_dict(parts).to_wkt())


def _geo_keys(directory: bytes, doubles: bytes) -> dict[int, float]:
    """Parse the numeric GeoTIFF keys, dropping those that are 0, which means undefined."""
    entries = directory[8 : len(directory) // 8 * 8]
    keys = {}
    for key, location, _, value in struct.iter_unpack("<4H", entries):
        is_size = key in (_PROJECTED_UNIT_SIZE, _GEOCENTRIC_UNIT_SIZE)
        if location == 0:
            keys[key] = value
        elif location == _GEO_DOUBLES.number and is_size:
            (keys[key],) = struct.unpack_from("<d", doubles, 8 * value)
    return {key: value for key, value in keys.items() if value}


def _last_record(las: LasFile, kind: Kind) -> bytes:
    """Return the payload of the last record of a kind, as corrections are appended."""
    records = las.data_of(kind)
    return records[-1] if records else b""


def _unit_of(
    code: float | None, own_size: float | None = None, kind: str = "linear"
) -> float | None:
    """Return the size of an EPSG unit in metres or radians, or else that of `own_size`."""
    if code is None or code == _USER_DEFINED:
        return None if own_size is None else exact_length(own_size)
    from pyproj.database import get_units_map

    units = get_units_map("EPSG", kind, allow_deprecated=True).values()
    size = next((unit.conv_factor for unit in units if unit.code == str(code)), None)
    if not size:
        raise ValueError(f"the unit {code}")
    return exact_length(size)
