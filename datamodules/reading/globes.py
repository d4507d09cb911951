"""Where on Earth the coordinates of a CRS lie, by pyproj."""

import math
from functools import lru_cache
from typing import Any

from ..core.samples import Array
from ..formats.crs import CrsError, parse_crs, with_datum_shift

Place = tuple[float, float]  # longitude and latitude, in degrees

_AREA_MARGIN = 5.0  # degrees by which a survey may lie outside its CRS's area of use
_MOST_HEIGHT = 100_000  # metres from the ellipsoid, of a geocentric point


class Globe:
    """Converts between a CRS and degrees on its own ellipsoid, with no shift of datum."""

    def __init__(self, crs: Any) -> None:
        import pyproj

        self.ellipsoid = {"a": crs.ellipsoid.semi_major_metre, "b": crs.ellipsoid.semi_minor_metre}
        self.is_geocentric = crs.is_geocentric
        base = crs.geodetic_crs
        while base.is_derived:  # such as a rotated pole
            base = base.source_crs
        level = pyproj.crs.GeographicCRS(datum=base.datum)
        degrees = level.to_3d() if crs.is_geocentric else level
        self._transform: Any = pyproj.Transformer.from_crs(crs, degrees, always_xy=True).transform
        self._area = _area_of_use(crs)
        meridian = crs.prime_meridian
        self._meridian = math.degrees(meridian.longitude * meridian.unit_conversion_factor)

    def to_degrees(self, *axes: Array) -> tuple[Array, ...]:
        """Longitudes and latitudes, and heights if there is a z."""
        if self.is_geocentric:
            return tuple(self._transform(*axes))
        return (*self._transform(*axes[:2]), *axes[2:])

    def from_degrees(self, *axes: Array) -> tuple[Array, ...]:
        if self.is_geocentric:
            return tuple(self._transform(*axes, direction="INVERSE"))
        return (*self._transform(*axes[:2], direction="INVERSE"), *axes[2:])

    def place_of(self, point: Array) -> Place | None:
        if self.is_geocentric and len(point) < 3:
            return None
        longitude, latitude, *height = map(float, self.to_degrees(*point[:3]))
        is_aloft = self.is_geocentric and not abs(height[0]) < _MOST_HEIGHT
        is_valid = abs(longitude) <= 360 and abs(latitude) <= 90 and not is_aloft
        return ((longitude + 180) % 360 - 180, latitude) if is_valid else None

    def covers(self, point: Array) -> bool:
        """Whether a point lies where the CRS is used, or near it."""
        place = self.place_of(point)
        if place is None or self._area is None:
            return place is not None
        west, south, east, north = self._area
        width = (east - west) % 360 or 360  # an area may cross the antimeridian
        eastward = (place[0] + self._meridian - west + _AREA_MARGIN) % 360
        is_between = south - _AREA_MARGIN <= place[1] <= north + _AREA_MARGIN
        return bool(is_between and eastward <= width + 2 * _AREA_MARGIN)


def to_wgs84(text: str, x: Array, y: Array, z: Array) -> tuple[Array, Array]:
    """Give the longitudes and latitudes that GPS and GeoJSON have for coordinates in a CRS."""
    axes = (x, y, z) if globe_of(text).is_geocentric else (x, y)  # a height may have any unit
    longitudes, latitudes, *_ = _wgs84_transformer(text).transform(*axes)
    return longitudes, latitudes


@lru_cache(maxsize=64)
def _wgs84_transformer(text: str) -> Any:
    import pyproj

    return pyproj.Transformer.from_crs(with_datum_shift(text), "EPSG:4326", always_xy=True)


def _area_of_use(crs: Any) -> tuple[float, float, float, float] | None:
    """West, south, east and north. WKT 1 has none, so the registry is asked."""
    import pyproj

    area = crs.area_of_use
    if area is None and (code := crs.to_authority(min_confidence=50)):
        area = pyproj.CRS.from_authority(*code).area_of_use
    return None if area is None else tuple(area.bounds)


@lru_cache(maxsize=64)
def globe_of(text: str) -> Globe:
    try:
        return Globe(parse_crs(text).horizontal)
    except RuntimeError:  # pyproj's errors
        raise CrsError("the projection of its CRS cannot be understood") from None


@lru_cache(maxsize=64)
def local_map(text: str, anchor: Place) -> Any:
    """A conformal projection with true scale at `anchor`, on the ellipsoid of a CRS."""
    import pyproj

    return pyproj.Proj(proj="stere", lon_0=anchor[0], lat_0=anchor[1], **globe_of(text).ellipsoid)
