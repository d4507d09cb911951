"""The ground of a made-up landscape, and a record of what stands on it. Lengths are in metres."""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from ..core import relief
from ..core.relief import log_uniform
from ..core.samples import Array

OTHER, GROUND, VEGETATION, BUILDING = 1, 2, 5, 6  # as LAS codes them
UPRIGHT = 1e3  # the pitch of a side that is a wall up to the roof, such as a gable

_CELLS = 256  # along each side of the map


class Solid(NamedTuple):
    """A box under a roof. It is turned by `angle`, and its ridge runs along its length.

    Attributes:
        top: the height of its eaves.
        left, right, ends: the rise of its roof for each metre in from those sides.
    """

    code: int
    x: float
    y: float
    length: float
    width: float
    angle: float
    bottom: float
    top: float
    left: float = 0.0
    right: float = 0.0
    ends: float = UPRIGHT


class Land:
    """A square around the origin.

    Attributes:
        places, heights: `[cells, cells, 2]` and `[cells, cells]`, the map of the ground.
        decks: the height of a bridge over each cell, or minus infinity.
        is_paved: where no plant grows.
        is_water: where a pulse gives no echo.
        solids: buildings, vehicles, walls and wires.
    """

    def __init__(self, side: float, generator: Generator) -> None:
        self.side, self.solids = side, list[Solid]()
        across = np.linspace(-side / 2, side / 2, _CELLS, dtype=np.float32)
        self.places = np.stack(np.meshgrid(across, across, indexing="ij"), axis=-1)
        self.heights = _landform(self.places, side, generator)
        self.decks = np.full_like(self.heights, -np.inf)
        self.is_paved, self.is_water = np.zeros((2, _CELLS, _CELLS), bool)

    def cells_of(self, places: Array) -> tuple[Array, Array]:
        """Index the maps at some `[n, 2]` places."""
        x, y = np.rint(self._in_cells(places)).astype(int).T
        return x, y

    def window(self, centre: Array, half_sides: Array) -> tuple[slice, slice]:
        """Index the maps in a rectangle. It has at least one cell."""
        x, y = self.cells_of(np.array([centre - half_sides, centre + half_sides]))
        return slice(x[0], x[1] + 1), slice(y[0], y[1] + 1)

    def height_at(self, places: Array) -> Array:
        """Interpolate the ground at some `[n, 2]` places."""
        corners, shares = np.divmod(self._in_cells(places), 1)
        (x, y), (right, up), z = corners.astype(int).T, shares.T, self.heights
        low, high = (z[x, row] * (1 - right) + z[x + 1, row] * right for row in (y, y + 1))
        heights: Array = low * (1 - up) + high * up
        return heights

    def on_cliffs(self, lean: Array, density: float, generator: Generator) -> Array:
        """Draw the further places that leaning pulses hit, on the steep faces that look at them."""
        cell = self.side / (_CELLS - 1)
        facing = -np.dstack(list(np.gradient(self.heights, cell))) @ lean
        counts = generator.poisson((facing - 0.2).clip(0) * density * cell**2)
        places = self.places.reshape(-1, 2).repeat(counts.ravel(), axis=0)
        moved: Array = places + generator.uniform(-cell / 2, cell / 2, places.shape)
        return moved

    def level(self, centre: Array, half_sides: Array, bank: float) -> None:
        """Cut and fill a rectangle to its mean height. `bank` is the width of the slope around."""
        height = self.heights[self.window(centre, half_sides)].mean()
        window = self.window(centre, half_sides + bank)
        outside = (np.abs(self.places[window] - centre) - half_sides).max(axis=-1)
        self.heights[window] += (height - self.heights[window]) * (1 - relief.ramp(outside, bank))

    def add_crossing(self, generator: Generator) -> None:
        """Dig a river or a sunken road along x, and take a road or a railway over it along y."""
        x, y = (self.places - generator.uniform(-0.3, 0.3, 2) * self.side).transpose(2, 0, 1)
        half_road, depth = generator.uniform(2, 12), generator.uniform(2.5, 9)
        from_road = np.abs(x + y * generator.uniform(-0.5, 0.5)) - half_road
        is_raised = generator.random() < 0.4  # on an embankment, over level ground
        banks = 1 - relief.ramp(from_road, depth * log_uniform(generator, 0.3, 2.5))
        road = self.heights + is_raised * depth * banks
        winding = relief.wave(self.places, generator, self.side) * generator.uniform(0, 8)
        from_bed = np.abs(y + winding) - log_uniform(generator, 3, 20)
        dug = 1 - relief.ramp(from_bed, depth * log_uniform(generator, 0.05, 2))
        self.heights = road - dug * depth * (banks if is_raised else 1)
        self.decks = np.where((from_road < 0) & (road > self.heights + 0.7), road, -np.inf)
        self.is_paved |= (from_road < 1) | (from_bed < 0)
        self.is_water |= (from_bed < 0) & (generator.random() < 0.4)

    def _in_cells(self, places: Array) -> Array:
        cells: Array = ((places / self.side + 0.5) * (_CELLS - 1)).clip(0, _CELLS - 1.001)
        return cells


def patches(places: Array, generator: Generator, size: float, share: float) -> Array:
    """Choose about a share of some places, in patches of about that size."""
    field = sum(relief.wave(places, generator, size * log_uniform(generator, 1, 4)) for _ in "1234")
    return np.asarray(field <= np.quantile(field, share))


def _landform(places: Array, side: float, generator: Generator) -> Array:
    """Make a plain or a hillside, perhaps with terraces or a quarry's benches, steps and rocks."""
    steepness = log_uniform(generator, *((0.01, 0.1) if generator.random() < 0.35 else (0.15, 1.1)))
    heights = places @ relief.direction(generator) * (steepness * generator.random())
    heights += relief.hills(places, generator, steepness * generator.uniform(0.2, 1))
    if steepness > 0.1 and generator.random() < 0.4:
        rise, riser = steepness * log_uniform(generator, 6, 60), log_uniform(generator, 0.03, 0.5)
        levels, rest = np.divmod(heights / rise, 1)
        benches = (levels + relief.ramp(rest - 0.5 + riser / 2, riser)) * rise
        covered = relief.ramp(relief.beside_a_line(places, generator, side / 2) + side / 4, 10)
        heights += (benches - heights) * covered
    for _ in range(generator.integers(4)):
        heights += relief.step(places, generator, side / 2, 4 + 20 * steepness)
    if steepness > 0.25 and generator.random() < 0.5:
        heights += _crags(places, side, generator)
    roughness = generator.random() ** 2 * (0.02 + 0.5 * steepness)
    rocks = sum(
        relief.wave(places, generator, wavelength) * (roughness * wavelength / 12)
        for wavelength in (log_uniform(generator, 2, 20) for _ in range(10))
    )
    # Outcrops lie between smooth meadows and screes.
    is_rocky = relief.ramp(
        relief.wave(places, generator, log_uniform(generator, 40, 400)) + 0.5, 0.8
    )
    return np.asarray(heights + rocks * is_rocky, np.float32)


def _crags(places: Array, side: float, generator: Generator) -> Array:
    """Make bands of cliffs, whose edges are broken into buttresses, ledges and gullies."""
    heights = np.zeros(places.shape[:-1], np.float32)
    for _ in range(generator.integers(1, 4)):
        distances = relief.beside_a_line(places, generator, side / 2)
        ledges, rise = generator.integers(1, 5), log_uniform(generator, 4, 60)
        # Most bands die out along their length.
        along = relief.wave(places, generator, log_uniform(generator, 50, 400))
        rises = relief.ramp(along + generator.uniform(0, 2), 1) * (rise / ledges)
        raggedness = generator.uniform(0, 0.14)
        for _ in range(ledges):
            for wavelength in (log_uniform(generator, 3, 30) for _ in range(4)):
                distances += relief.wave(places, generator, wavelength) * (wavelength * raggedness)
            width = rise / ledges * log_uniform(generator, 0.08, 1)
            heights += relief.ramp(distances, width) * rises
            distances -= width + generator.uniform(0, 6)
    return heights
