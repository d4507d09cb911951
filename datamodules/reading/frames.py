"""From the coordinates in a file to local, upright, right-handed ones, by the file's CRS."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..core.errors import DataError
from ..core.samples import Array
from ..formats.cloud import Cloud
from ..formats.crs import Crs, CrsError, Metres, parse_crs
from ..formats.guards import broken
from ..formats.units import length_of, unit_setting
from .globes import Place, globe_of, local_map

LOCATING_POINTS = 5000  # the first of a file, whose median says where it lies

_MOST_DISTORTION = 0.01  # of a projection that is used as it is; UTM has up to 0.001
_LINK_METRES = 200_000  # the anchors of adjoining files are at most so far apart
_REACH_METRES = 1_500_000  # from its anchor, where a local map is stretched by 1.4%
_MOST_RADIUS = 100_000  # metres, around half of a file's points
_EARTH_RADIUS = 6_371_000


@dataclass(frozen=True)
class Frame:
    """Takes a file's coordinates to level x and y, and a z that points up.

    Most files are so already, and need only their units. A *curved* frame projects the points
    onto a conformal map of true scale around its anchor, and keeps their heights.

    Attributes:
        metres: the length of a unit of what `points` gives, along each axis, if that is known.
        crs: the file's. Only files with equal frames can adjoin.
        signs: -1 for an axis that is reversed, such as a depth.
        anchor: the centre of a curved frame's map.
        is_swapped: whether the file has the northing or the latitude as its x.
        height_unit: of the file's z, in a curved frame.
    """

    metres: Metres | None = None
    crs: str | None = None
    signs: tuple[int, int, int] = (1, 1, 1)
    anchor: Place | None = None
    is_swapped: bool = False
    height_unit: float = 1.0

    @staticmethod
    def from_json(values: Mapping[str, Any]) -> "Frame":
        """The inverse of `asdict`, after JSON has made lists of the tuples."""
        fields: dict[str, Any] = {
            name: tuple(value) if isinstance(value, list) else value
            for name, value in values.items()
        }
        return Frame(**fields)

    @property
    def is_curved(self) -> bool:
        return self.anchor is not None

    @property
    def is_plain(self) -> bool:
        """Whether `points` changes nothing."""
        return not self.is_curved and self.signs == (1, 1, 1)

    def points(self, written: Array) -> Array:
        """`[n, D]` in the frame. A point that has no place on Earth is not finite."""
        if self.is_plain:
            return written
        points = np.array(written, np.float64)
        if self.crs and self.anchor:
            globe, axes = globe_of(self.crs), points.T
            axes[:2] = axes[1::-1].copy() if self.is_swapped else axes[:2]
            longitudes, latitudes, *heights = globe.to_degrees(*axes[:3])
            axes[:2] = local_map(self.crs, self.anchor)(longitudes, latitudes)
            if heights:
                axes[2] = heights[0] * self.height_unit
        points[:, :3] *= self.signs[: points.shape[1]]
        return points

    def written(self, points: Array) -> Array:
        """The inverse of `points`."""
        written = np.array(points, np.float64)
        written[:, :3] *= self.signs[: written.shape[1]]
        if self.crs and self.anchor:
            axes = written.T
            place = local_map(self.crs, self.anchor)(*axes[:2], inverse=True)
            axes[:3] = globe_of(self.crs).from_degrees(*place, *axes[2:3] / self.height_unit)
            axes[:2] = axes[1::-1].copy() if self.is_swapped else axes[:2]
        return written

    def bounds(self, low: Array, high: Array) -> Array:
        """`[2, 3]`: the least and the greatest position in a box of written coordinates."""
        with np.errstate(all="ignore"):
            sides = np.stack([low, low / 2 + high / 2, high], axis=1)  # an edge may bulge
            corners = self.points(np.stack(np.meshgrid(*sides), axis=-1).reshape(-1, 3))
        if (np.asarray(low) > high).any():
            return np.full((2, 3), np.nan)
        return np.array([corners.min(axis=0), corners.max(axis=0)])

    def rounding(self, written: Array, grid: Sequence[float]) -> Array:
        """`[3]`: how far apart the positions are that a file can tell from each other.

        Args:
            written: some of its points. If they all fit 32-bit floats, they were stored as such.
            grid: the steps of its coordinates, or zeros.
        """
        points = written[:LOCATING_POINTS, :3]
        points = points[np.isfinite(points).all(axis=1)]
        if not len(points):
            return np.zeros(3)
        centre = np.quantile(points, 0.5, axis=0, method="lower")
        with np.errstate(all="ignore"):
            is_narrow = (points.astype(np.float32) == points).all(axis=0)
            spacing = np.spacing(np.abs(centre).astype(np.float32))
            is_spread = np.ptp(points, axis=0) > 0  # a constant fits by chance
            steps = np.maximum(
                np.where(is_narrow & is_spread, spacing, 0), np.abs(grid)[: len(centre)]
            )
            moves = self.points(centre + np.diag(steps)) - self.points(centre[None])
        return np.pad(np.nan_to_num(np.abs(moves).max(axis=0), posinf=0), (0, 3 - len(centre)))

    def cloud(self, cloud: Cloud) -> Cloud:
        """A cloud with its points in the frame."""
        return replace(cloud, points=self.points(cloud.points), metres=self.metres, crs=None)


class Located(NamedTuple):
    """A file's own frame, and where the file lies, to a degree, if its CRS tells."""

    frame: Frame
    place: Place | None = None


class Framing(NamedTuple):
    """Finds the frames of files, with what the user has said about those that state none.

    Attributes:
        units: the length of a unit along x and y, and along z if that was given too.
        crs: a CRS, or False to take the coordinates as they are, whatever the files' CRS.
    """

    units: tuple[float, ...] = ()
    crs: str | bool | None = None

    @staticmethod
    def given(file_units: Any, crs: Any) -> "Framing":
        """Check `data.file_units` and `data.crs`."""
        is_list = isinstance(file_units, Sequence) and not isinstance(file_units, str)
        names = list(file_units) if is_list else [] if file_units is None else [file_units]
        if is_list and len(names) != 2:
            raise DataError(
                f"data.file_units is one unit, or two as in [metre,foot] for x and y and for z; "
                f"got {names}"
            )
        units = tuple(length_of("data.file_units", name) for name in names)
        if crs is None or crs is False:
            return Framing(units, crs)
        text = f"EPSG:{crs}" if isinstance(crs, int) else str(crs).strip()
        try:
            parse_crs(text)
        except CrsError as error:
            expected = "a code such as EPSG:2263, WKT, or false"
            raise DataError(f"data.crs must be {expected}, got {crs!r:.80}: {error}") from None
        return Framing(units, text)

    @property
    def settings(self) -> dict[str, Any]:
        """The inverse of `given`."""
        units = list(map(unit_setting, self.units))
        return {"file_units": units[0] if len(units) == 1 else units or None, "crs": self.crs}

    def locate(self, path: Path, cloud: Cloud) -> Located:
        """Find the frame of a file from its first points, or refuse the file."""
        given = (self.units[0], self.units[0], self.units[-1]) if self.units else None
        if self.crs is False:
            return Located(Frame(given or cloud.metres))
        first = cloud.points[:LOCATING_POINTS]
        first = first[np.isfinite(first).all(axis=1)]
        centre = np.quantile(first, 0.5, axis=0, method="lower") if len(first) else None
        height_unit = self.units[1] if len(self.units) == 2 else None
        metres, trouble = cloud.metres or given, None
        for text in (cloud.crs, self.crs):
            if not isinstance(text, str):
                continue
            try:
                return _located(text, centre, height_unit, metres)
            except CrsError as error:
                metres, trouble = given, trouble or error
        if metres:
            return Located(Frame(metres))
        if trouble or _looks_like_degrees(first):
            cause = trouble or "it states no CRS, and x and y look like degrees"
            raise broken(
                path,
                f"{cause}. Say what its coordinates are in, as with data.file_units=foot or "
                "data.crs=EPSG:4326",
            )
        return Located(Frame())

    def check_reach(self, path: Path, first: Cloud, spread: Array) -> None:
        """Refuse a file that its `first` points do not locate, by some `spread` over all of it."""
        if not (first.crs or self.crs) or not np.isfinite(spread).all(axis=1).any():
            return
        start, whole = self.locate(path, first), self.locate(path, replace(first, points=spread))
        if not (start.frame.is_curved or whole.frame.is_curved):
            return
        if not _is_within(_REACH_METRES, start, whole):
            raise broken(path, "its first points lie far from the others; remove the false ones")
        points = whole.frame.points(spread[np.isfinite(spread).all(axis=1)])[:, :2]
        if not np.median(np.abs(points - np.median(points, axis=0)).max(axis=1)) < _MOST_RADIUS:
            raise broken(
                path,
                "by its CRS it spans hundreds of kilometres. If that CRS is wrong, add "
                "data.crs=false and the true unit, as in data.file_units=metre",
            )


def shared_frames(files: Mapping[Path, Located]) -> dict[Path, Frame]:
    """Give the files of a region the frame of the first of them, so that they can adjoin."""
    shared: dict[Located, Frame] = {}
    distinct = list(dict.fromkeys(files.values()))
    for first in distinct:
        if first in shared:
            continue
        shared[first], waiting = first.frame, [first]
        while waiting:
            last = waiting.pop()
            for other in distinct:
                is_linked = other not in shared and _is_within(_LINK_METRES, last, other)
                if is_linked and _is_within(_REACH_METRES, first, other):
                    shared[other] = first.frame
                    waiting.append(other)
    return {path: shared[located] for path, located in files.items()}


def _is_within(metres: float, one: Located, other: Located) -> bool:
    """Whether two files of one CRS are at most so far apart."""
    if not (one.place and other.place and one.frame.crs and other.frame.crs):
        return False
    if one.frame.is_swapped != other.frame.is_swapped:
        return False
    if parse_crs(one.frame.crs) != parse_crs(other.frame.crs):  # however each is spelled
        return False
    (west, south), (east, north) = np.radians([one.place, other.place])
    cosine = np.sin(south) * np.sin(north) + np.cos(south) * np.cos(north) * np.cos(east - west)
    return bool(cosine >= math.cos(metres / _EARTH_RADIUS))


def _located(
    text: str, centre: Array | None, height_unit: float | None, other_units: Metres | None
) -> Located:
    """The frame of points around `centre`. The units serve where the CRS states none."""
    crs = parse_crs(text)
    if crs.horizontal is None:
        if other_units is None:
            raise CrsError("its CRS has no unit for x and y")
        crs = crs._replace(unit=other_units[0])
    crs = crs._replace(height_unit=crs.height_unit or height_unit)
    signs = (-1 if _is_mirrored(crs) else 1, 1, -1 if crs.is_depth else 1)
    flat = Frame(crs.metres, text, signs)
    if centre is None or crs.horizontal is None or crs.horizontal.geodetic_crs is None:
        return Located(flat)

    globe = globe_of(text)
    # Most files have the easting as x, whatever order their CRS gives.
    is_swapped = not (globe.is_geocentric or globe.covers(centre))
    is_swapped = is_swapped and globe.covers(np.r_[centre[1::-1], centre[2:]])
    centre = np.r_[centre[1::-1], centre[2:]] if is_swapped else centre
    place = globe.place_of(centre)
    if crs.horizontal.is_projected and not globe.covers(centre):
        return Located(flat)  # shifted to a local origin, so only the units hold
    if place is None:
        raise CrsError(f"its coordinates are no place on Earth in its CRS, {crs.horizontal.name}")
    anchor = (float(round(place[0])), float(round(place[1])))
    if crs.unit and crs.horizontal.is_projected and not is_swapped:
        # What becomes of a step of one metre along x, and along y.
        steps = centre[:2] + np.array([[0, 0], [1, 0], [0, 1]]) / crs.unit
        on_ground = np.array(local_map(text, anchor)(*globe.to_degrees(*steps.T))).T
        jacobian = on_ground[1:] - on_ground[0]
        if np.isfinite(jacobian).all() and np.linalg.det(jacobian) > 0:
            stretches = np.linalg.svd(jacobian, compute_uv=False)
            if np.abs(stretches - 1).max() < _MOST_DISTORTION:
                return Located(replace(flat, signs=(1, *signs[1:])), anchor)
    height_unit = 1.0 if crs.horizontal.is_geocentric else crs.height_unit or crs.unit or 1.0
    curved = Frame((1.0, 1.0, 1.0), text, (1, *signs[1:]), anchor, is_swapped, height_unit)
    return Located(curved, anchor)


def _is_mirrored(crs: Crs) -> bool:
    """Whether just one of the level axes runs west or south, in a CRS with no place on Earth."""
    if crs.horizontal is None or crs.horizontal.geodetic_crs is not None:
        return False
    return sum(axis.direction in ("west", "south") for axis in crs.horizontal.axis_info) == 1


def _looks_like_degrees(points: Array) -> bool:
    """Whether points are within the range of degrees, and a thousand times as high as wide."""
    if len(points) < 100 or points.shape[1] != 3 or np.abs(points[:, :2]).max() > 360:
        return False
    spans = np.ptp(points, axis=0)
    return bool(spans[:2].min() > 0 and spans[2] > 1000 * spans[:2].max())


def first_turned(files: Sequence[tuple[Path, Mapping[str, Any]]]) -> Path | None:
    """Find a parsed file whose frame changes its coordinates, by each file's facts."""
    turned = (path for path, facts in files if not Frame.from_json(facts["frame"]).is_plain)
    return next(turned, None)
