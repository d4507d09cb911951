"""What a coordinate reference system (CRS) says about the coordinates of a file, by pyproj."""

import math
import re
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

from sparselight.utils.imports import extra_advice

from .cloud import Cloud
from .units import METRES_IN, metres_in, unit_name

Metres = tuple[float, float, float]  # in one unit along x, y and z

_CODE = re.compile(r"[A-Za-z]\w*:\w+(\+\w+)?")
_OLD_WKT = re.compile(r"(COMPD_CS|PROJCS|GEOGCS|GEOCCS|LOCAL_CS|VERT_?CS)\s*[\[(]", re.IGNORECASE)
_WKT_TOKEN = re.compile(r'"[^"]*"|(\w+)\s*[\[(]|([\])])')


class CrsError(ValueError):
    """A CRS cannot be understood, or does not fit the coordinates. The text says why."""


class Crs(NamedTuple):
    """A CRS that has been understood. Lengths are in metres, or None where it states none.

    Attributes:
        horizontal: pyproj's `CRS` of x and y, without a datum shift; of z too if it is geocentric.
        unit: the length of one unit of x and y. None for angles.
        height_unit: that of z.
        is_depth: whether z points down.
    """

    horizontal: Any
    unit: float | None
    height_unit: float | None
    is_depth: bool

    @property
    def metres(self) -> Metres | None:
        """The metres in a unit of x, y and z. Without a unit of its own, z has that of x."""
        return (self.unit, self.unit, self.height_unit or self.unit) if self.unit else None


@lru_cache(maxsize=64)  # the tiles of a survey share their CRS
def parse_crs(text: str) -> Crs:
    """Read WKT of any version, or a code such as `EPSG:2154+5720`."""
    try:
        import pyproj
    except ImportError:
        raise CrsError(f"reading its CRS needs pyproj, from {extra_advice('formats')}") from None
    try:
        if _CODE.fullmatch(text):
            wholes = [pyproj.CRS.from_user_input(text)]
        else:
            wholes = list(map(pyproj.CRS.from_wkt, _wkt_parts(text)))
        parts = [part for whole in wholes for part in _single_parts(whole)]
    except (RuntimeError, ValueError):  # pyproj's errors are RuntimeErrors
        raise CrsError("its CRS cannot be understood") from None
    heights = [a for part in parts for a in part.axis_info if a.direction in ("up", "down")]
    height_unit = _unit_length(heights[-1]) if heights else None
    is_depth = bool(heights) and heights[-1].direction == "down"
    horizontal = next((part for part in parts if len(part.axis_info) > 1), None)
    if horizontal is None:
        if not heights:
            raise CrsError("its CRS has no axes of space")
        return Crs(None, None, height_unit, is_depth)
    return Crs(
        horizontal if horizontal.is_geocentric else horizontal.to_2d(),
        None if horizontal.is_geographic else _unit_length(horizontal.axis_info[0]),
        height_unit,
        is_depth,
    )


def with_datum_shift(text: str) -> Any:
    """Give pyproj's CRS of x and y, bound to its shift to WGS 84 if the text states one."""
    import pyproj

    horizontal = parse_crs(text).horizontal
    whole = pyproj.CRS.from_user_input(text if _CODE.fullmatch(text) else _wkt_parts(text)[0])
    part: Any = next(iter(whole.sub_crs_list), whole)
    return part if part.is_bound and len(part.source_crs.axis_info) > 1 else horizontal


def metres_in_crs(text: str | None) -> Metres | None:
    """Return the units that a CRS states; None for angles or if it cannot be parsed."""
    try:
        return parse_crs(text).metres if text else None
    except CrsError:
        return None


def differ_in_more_than_units(one: str, other: str) -> bool:
    """Whether two CRSs give one place coordinates that no change of unit makes equal."""

    def meaning(crs: Crs) -> Any:
        projection = crs.horizontal.coordinate_operation
        parameters = projection.params if projection else ()
        values = sorted(float(f"{p.value * p.unit_conversion_factor:.7g}") for p in parameters)
        return crs.is_depth, crs.unit is None, crs.horizontal.is_geocentric, values

    try:
        crss = [parse_crs(text) for text in (one, other)]
    except CrsError:
        return one != other
    is_placed = all(crs.horizontal and crs.horizontal.geodetic_crs for crs in crss)
    return is_placed and meaning(crss[0]) != meaning(crss[1])


def unit_of(cloud: Cloud) -> str | None:
    """The name of the unit in which x and y are written, if the file says."""
    if cloud.metres:
        return unit_name(cloud.metres[0])
    try:
        horizontal = parse_crs(cloud.crs).horizontal if cloud.crs else None
    except CrsError:
        return None
    return None if horizontal is None else str(horizontal.axis_info[0].unit_name).lower()


def stated_crs(cloud: Cloud) -> str | None:
    """Return the CRS to write for a cloud: its own, or else a local one with its units."""
    return cloud.crs or (local_wkt(cloud.metres) if cloud.metres else None)


def local_wkt(metres: Metres) -> str:
    """Build the WKT of a CRS that states units, but no place on Earth."""
    axes = 'AXIS["X",EAST],AXIS["Y",NORTH]'
    wkt = f'LOCAL_CS["unknown",LOCAL_DATUM["unknown",32767],{_unit_wkt(metres[0])},{axes}]'
    if metres[2] == metres[0]:
        return wkt
    return f'COMPD_CS["unknown",{wkt},{_vertical_wkt(metres[2], False)}]'


def with_heights(horizontal: str | None, vertical: str | float, is_depth: bool = False) -> str:
    """Join the CRS of x and y to a vertical one, or to the length of the unit of z."""
    import pyproj

    text = vertical if isinstance(vertical, str) else _vertical_wkt(vertical, is_depth)
    heights = pyproj.CRS(text)
    if horizontal is None:
        return str(heights.to_wkt())
    try:
        level = parse_crs(horizontal).horizontal
        name = f"{level.name} + {heights.name}"
        return str(pyproj.crs.CompoundCRS(name, [level, heights]).to_wkt())
    except (AttributeError, CrsError, RuntimeError):  # as for a geocentric CRS, which has its z
        return horizontal


def as_wkt(text: str) -> str:
    """Convert a CRS to one line of WKT: WKT 1 if possible, which LAS and `.prj` ask for."""
    if text and not _OLD_WKT.match(text):
        with suppress(CrsError, RuntimeError):
            parse_crs(text)  # refuses what is neither WKT nor a code
            import pyproj

            crs = pyproj.CRS(text)
            text = crs.to_wkt()
            text = crs.to_wkt("WKT1_GDAL")
    return " ".join(text.split())


def exact_length(metres: float) -> float:
    """Round a unit to a known one: writers give the survey foot with more or fewer digits."""
    if not 0 < metres < math.inf:
        raise CrsError(f"its CRS has a unit of {metres} metres")
    return next((m for m in METRES_IN.values() if math.isclose(m, metres, rel_tol=1e-7)), metres)


def _unit_length(axis: Any) -> float:
    """Return the metres in an axis's unit, going by its name if the stated length is 1.

    Some writers give every unit the length 1.
    """
    length = exact_length(axis.unit_conversion_factor)
    return (length == 1 and metres_in(axis.unit_name)) or length


def _vertical_wkt(metres: float, is_depth: bool) -> str:
    axis = 'AXIS["Depth",DOWN]' if is_depth else 'AXIS["Z",UP]'
    return f'VERT_CS["unknown",VERT_DATUM["unknown",2005],{_unit_wkt(metres)},{axis}]'


def _unit_wkt(metres: float) -> str:
    return f'UNIT["{unit_name(metres)}",{float(metres)!r}]'


def _wkt_parts(text: str) -> list[str]:
    """Cut the horizontal and the vertical CRS out of WKT 1.

    Writers put the vertical one inside the other, or close their compound too early. PROJ then
    drops it in silence, or refuses both.
    """
    if not _OLD_WKT.match(text):
        return [text]
    horizontal = _wkt_node(text, "PROJCS", "GEOGCS", "GEOCCS", "LOCAL_CS")
    vertical = _wkt_node(text, "VERT_CS", "VERTCS")
    # Without a unit of its own, as after a stray bracket, PROJ would take metres.
    parts = [part for part in (horizontal, vertical) if part]
    if not parts or not all("UNIT" in _wkt_children(part) for part in parts):
        raise ValueError("no unit")
    return parts


def _wkt_node(text: str, *keywords: str) -> str | None:
    """Return the text of the first WKT node with one of these keywords, or None."""
    start, depth = None, 0
    for token in _WKT_TOKEN.finditer(text):
        if start is None and (token[1] or "").upper() in keywords:
            start = token.start()
        if start is not None:
            depth += bool(token[1]) - bool(token[2])
            if depth == 0:
                return text[start : token.end()]
    if start is not None:
        raise ValueError("an open bracket")
    return None


def _wkt_children(node: str) -> list[str]:
    """List the keywords of a WKT node's direct children."""
    keywords, depth = [], 0
    for token in _WKT_TOKEN.finditer(node):
        if token[1] and depth == 1:
            keywords.append(token[1].upper())
        depth += bool(token[1]) - bool(token[2])
    return keywords


def _single_parts(crs: Any) -> list[Any]:
    """Take compound and bound CRSs apart."""
    if crs.is_bound:
        return _single_parts(crs.source_crs)
    return [part for sub in crs.sub_crs_list for part in _single_parts(sub)] or [crs]
