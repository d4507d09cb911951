"""The units of a LAS file's coordinates, from its coordinate reference system (CRS)."""

import math
import struct
from functools import lru_cache
from typing import Any, NamedTuple

from sparselight.utils.imports import extra_advice

from .las_header import WKT, Kind, LasFile, Record
from .remarks import remark
from .units import METRES_IN, unit_name

WKT_RECORD = Kind(b"LASF_Projection", 2112)
GEO_KEYS = Kind(b"LASF_Projection", 34735)
_GEO_DOUBLES = Kind(b"LASF_Projection", 34736)
_LIBLAS_WKT_RECORD = Kind(b"liblas", 2112)
CRS_KINDS = (WKT_RECORD, GEO_KEYS, _GEO_DOUBLES, _LIBLAS_WKT_RECORD)

# GeoTIFF's keys, and some of their values.
_MODEL = 1024
_GEODETIC_CRS, _GEOCENTRIC_UNIT, _GEOCENTRIC_UNIT_SIZE = 2048, 2052, 2053
_PROJECTED_CRS, _PROJECTED_UNIT, _PROJECTED_UNIT_SIZE = 3072, 3076, 3077
_VERTICAL_CRS, _VERTICAL_UNIT = 4096, 4099
_PROJECTED_MODEL, _GEOGRAPHIC_MODEL, _GEOCENTRIC_MODEL = 1, 2, 3
_USER_DEFINED = 32767
_COMMON_UNITS = {9001: "metre", 9002: "foot", 9003: "us_survey_foot"}


class _Units(NamedTuple):
    """Lengths in metres, or None where the CRS does not say."""

    horizontal: float | None = None
    vertical: float | None = None
    is_geographic: bool = False


def metres_of(las: LasFile) -> tuple[float, float, float] | None:
    """The length of one unit along x, y and z, if the file says."""
    readers = [_units_in_wkt, _units_in_geo_keys]
    if not las.header["global_encoding"] & WKT:  # the bit says which counts, if there are both
        readers.reverse()
    found, trouble = [], None
    for read in readers:
        try:
            found.append(read(las))
        except ImportError:
            trouble = f"reading its CRS needs pyproj, from {extra_advice('formats')}"
        except (RuntimeError, ValueError, struct.error):  # pyproj's errors are RuntimeErrors
            trouble = "its CRS cannot be read"
    for units in found:
        if units.is_geographic:
            remark(las.path, "x and y are degrees; reproject it to a CRS in metres or feet")
            return None
        if units.horizontal:
            agreeing = [other for other in found if other.horizontal in (units.horizontal, None)]
            vertical = next((other.vertical for other in agreeing if other.vertical), None)
            return units.horizontal, units.horizontal, vertical or units.horizontal
    if trouble:
        remark(las.path, f"its units are unknown, because {trouble}")
    return None


def local_crs(metres: tuple[float, float, float]) -> Record:
    """A CRS that states the units, and no place on Earth."""
    horizontal, _, vertical = (f'UNIT["{unit_name(size)}",{float(size)!r}]' for size in metres)
    axes = 'AXIS["X",EAST],AXIS["Y",NORTH]'
    wkt = f'LOCAL_CS["unknown",LOCAL_DATUM["unknown",32767],{horizontal},{axes}]'
    if vertical != horizontal:
        height = f'VERT_CS["unknown",VERT_DATUM["unknown",2005],{vertical},AXIS["Z",UP]]'
        wkt = f'COMPD_CS["unknown",{wkt},{height}]'
    return Record(WKT_RECORD, wkt.encode() + b"\0", b"OGC coordinate system WKT")


def _units_in_wkt(las: LasFile) -> _Units:
    data = _last(las, WKT_RECORD) or _last(las, _LIBLAS_WKT_RECORD)
    text = data.partition(b"\0")[0].decode(errors="replace").strip(" \r\n'")
    return _units_of_crs(text) if text else _Units()


def _units_in_geo_keys(las: LasFile) -> _Units:
    keys = _geo_keys(las)
    model = keys.get(_MODEL)
    if model is None and keys.keys() & {_PROJECTED_CRS, _PROJECTED_UNIT}:
        model = _PROJECTED_MODEL
    # Writers also call the model geographic because the projection's base is.
    if model == _GEOGRAPHIC_MODEL and _PROJECTED_CRS not in keys:
        return _Units(is_geographic=True)
    if model in (_GEOCENTRIC_MODEL, None):
        crs, unit, size = _GEODETIC_CRS, _GEOCENTRIC_UNIT, _GEOCENTRIC_UNIT_SIZE
    else:
        crs, unit, size = _PROJECTED_CRS, _PROJECTED_UNIT, _PROJECTED_UNIT_SIZE
    # A key for the unit wins: surveys in feet often name the code of the same CRS in metres.
    horizontal = _unit_length(keys.get(unit), keys.get(size)) if model else None
    units = _Units(horizontal) if horizontal else _units_of_code(keys.get(crs))
    vertical = _unit_length(keys.get(_VERTICAL_UNIT))
    if vertical is None:
        try:
            vertical = _units_of_code(keys.get(_VERTICAL_CRS)).vertical
        except RuntimeError:  # GeoTIFF 1.0 has codes of datums here, which imply no unit
            vertical = None
    return units._replace(vertical=vertical or units.vertical)


def _geo_keys(las: LasFile) -> dict[int, float]:
    """The keys that hold a number other than 0, which means undefined."""
    directory, doubles = _last(las, GEO_KEYS), _last(las, _GEO_DOUBLES)
    entries = directory[8 : len(directory) // 8 * 8]
    keys = {}
    for key, location, _, value in struct.iter_unpack("<4H", entries):
        is_size = key in (_PROJECTED_UNIT_SIZE, _GEOCENTRIC_UNIT_SIZE)
        if location == 0:
            keys[key] = value
        elif location == _GEO_DOUBLES.number and is_size:
            (keys[key],) = struct.unpack_from("<d", doubles, 8 * value)
    return {key: value for key, value in keys.items() if value}


def _last(las: LasFile, kind: Kind) -> bytes:
    """A CRS is corrected by appending a record."""
    records = las.data_of(kind)
    return records[-1] if records else b""


def _unit_length(code: float | None, user_defined_size: float | None = None) -> float | None:
    if code is None or code == _USER_DEFINED:
        return None if user_defined_size is None else _exact(user_defined_size)
    if code in _COMMON_UNITS:
        return METRES_IN[_COMMON_UNITS[int(code)]]
    from pyproj.database import get_units_map

    units = get_units_map("EPSG", "linear", allow_deprecated=True).values()
    return next((unit.conv_factor for unit in units if unit.code == str(code)), None)


def _units_of_code(code: float | None) -> _Units:
    return _Units() if code is None or code == _USER_DEFINED else _units_of_crs(f"EPSG:{code}")


@lru_cache(maxsize=64)  # the tiles of a survey share their CRS
def _units_of_crs(text: str) -> _Units:
    import pyproj

    parse = pyproj.CRS.from_user_input if text.startswith("EPSG:") else pyproj.CRS.from_wkt
    crs = parse(text)
    if crs.is_geographic:
        return _Units(is_geographic=True)
    heights = [axis for axis in crs.axis_info if axis.direction in ("up", "down")]
    others = [axis for axis in crs.axis_info if axis not in heights]
    return _Units(_first_length(others), _first_length(heights))


def _first_length(axes: list[Any]) -> float | None:
    return _exact(axes[0].unit_conversion_factor) if axes else None


def _exact(metres: float) -> float:
    """Writers round the survey foot differently, but their files are in one unit."""
    if not 0 < metres < math.inf:
        raise ValueError(f"a unit of {metres} metres")
    return next((m for m in METRES_IN.values() if math.isclose(m, metres, rel_tol=1e-7)), metres)
