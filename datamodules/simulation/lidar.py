"""An airborne laser scan of a made-up landscape."""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from ..core import relief
from ..core.relief import log_uniform
from ..core.samples import Array
from .land import GROUND, OTHER, VEGETATION, Land, Solid, patches
from .plants import Crowns

_LOWEST_PLANT = 0.2  # metres. Surveyors count a lower echo as ground


class Pulses(NamedTuple):
    """Rays from the aircraft, in the order of x.

    Attributes:
        feet: `[n, 2]`, where each would meet the ground, whose height there is `ground`.
        leans: `[n, 2]`, how far it is from there for each metre above.
    """

    feet: Array
    ground: Array
    leans: Array

    def places(self, rows: Array, heights: Array) -> Array:
        """Give where some of them are at these heights."""
        places: Array = self.feet[rows] + self.leans[rows] * (heights - self.ground[rows])[:, None]
        return places

    def near(self, centres: Array, reaches: Array) -> tuple[Array, Array]:
        """Pair the rows of pulses with the numbers of the centres within whose reach they land."""
        starts, stops = np.searchsorted(self.feet[:, 0], centres[:, 0] + [-reaches, reaches])
        counts = stops - starts
        numbers = np.repeat(np.arange(len(centres)), counts)
        rows = np.arange(len(numbers)) + (stops - counts.cumsum())[numbers]
        is_near = np.abs(self.feet[rows, 1] - centres[numbers, 1]) < reaches[numbers]
        return rows[is_near], numbers[is_near]


def scan(land: Land, crowns: Crowns, density: float, generator: Generator) -> tuple[Array, Array]:
    """Give the `[n, 3]` echoes of about `density` pulses a square metre, and their LAS codes."""
    pulses = _fly(land, density, generator)
    ends, end_codes = _hard_echoes(land, pulses)
    rows, heights = _leaf_echoes(crowns, pulses, generator)
    is_above = heights > ends[rows] + _LOWEST_PLANT
    is_dry = ~land.is_water[land.cells_of(pulses.feet)] | (end_codes != GROUND)
    codes = np.concatenate([np.full(is_above.sum(), VEGETATION), end_codes[is_dry]])
    rows = np.concatenate([rows[is_above], np.flatnonzero(is_dry)])
    heights = np.concatenate([heights[is_above], ends[is_dry]])

    kept = _recorded(rows, heights, generator)
    points = np.column_stack([pulses.places(rows[kept], heights[kept]), heights[kept]])
    noise = log_uniform(generator, 0.015, 0.08 if density > 3 else 0.2)
    across = generator.uniform(1, 4)  # a sensor knows heights better than places
    points += generator.normal(0, noise, points.shape) * (across, across, 1)
    return _with_outliers(points, codes[kept], generator)


def _fly(land: Land, density: float, generator: Generator) -> Pulses:
    """Cover the land with one strip of scan lines, or with two that overlap in part."""
    feet, leans, strips = [], [], generator.integers(1, 3)
    for strip in range(strips):
        spacing = (strips / density) ** 0.5 * log_uniform(generator, 0.55, 1) ** np.array([1, -1])
        axes = (np.arange(-0.71 * land.side, 0.71 * land.side, gap) for gap in spacing)
        grid = np.stack(np.meshgrid(*axes), axis=-1)
        grid[..., 0] += generator.uniform(0, spacing[0], (len(grid), 1))
        grid += generator.normal(0, log_uniform(generator, 0.03, 0.5), grid.shape) * spacing
        if strip:
            grid = grid[grid[..., 0] > generator.uniform(-0.8, 0.3) * land.side]
        across = relief.direction(generator)
        places = grid.reshape(-1, 2) @ np.array([across, across[::-1] * (-1, 1)])
        lean = across * generator.uniform(0, 0.35)
        places = np.concatenate([places, land.on_cliffs(lean, density / strips, generator)])
        feet.append(places[(np.abs(places) < land.side / 2).all(axis=1)])
        leans.append(np.tile(lean, (len(feet[-1]), 1)))
    places = np.concatenate(feet)
    order = np.argsort(places[:, 0])
    if generator.random() < 0.2:  # ponds, dark roofs and gaps between strips
        order = order[~patches(places[order], generator, 20, generator.uniform(0.02, 0.2))]
    return Pulses(places[order], land.height_at(places[order]), np.concatenate(leans)[order])


def _hard_echoes(land: Land, pulses: Pulses) -> tuple[Array, Array]:
    """Give the height and the code of the ground, bridge or solid that stops each pulse."""
    ends = np.maximum(pulses.ground, land.decks[land.cells_of(pulses.feet)])
    codes = np.where(ends > pulses.ground, OTHER, GROUND)
    if not land.solids:
        return ends, codes
    table = np.array(land.solids)
    every = Solid(*table.T)
    centres = np.column_stack([every.x, every.y])
    tallest = every.top + 6 - land.height_at(centres)
    reaches = np.hypot(every.length, every.width) / 2 + tallest * np.abs(pulses.leans).max()
    rows, numbers = pulses.near(centres, reaches)
    heights = _entry_heights(Solid(*table[numbers].T), pulses, rows)
    np.maximum.at(ends, rows, heights)
    is_first = heights == ends[rows]
    codes[rows[is_first]] = table[numbers[is_first], 0]
    return ends, codes


def _entry_heights(solid: Solid, pulses: Pulses, rows: Array) -> Array:
    """Give the height at which each pulse enters its solid, or minus infinity if it misses.

    The solid has an array in each field. Each of its faces bounds the heights at which the pulse
    is inside, from above or from below.
    """
    turn = np.exp(-1j * solid.angle)
    at_zero = (pulses.places(rows, np.zeros(1)) @ [1, 1j] - (solid.x + 1j * solid.y)) * turn
    lean = pulses.leans[rows] @ [1, 1j] * turn
    upper, lower = np.full(len(rows), np.inf), np.asarray(solid.bottom)
    for outwards, extent, pitch in (
        (1, solid.length, solid.ends),
        (-1, solid.length, solid.ends),
        (1j, solid.width, solid.left),
        (-1j, solid.width, solid.right),
    ):
        room, drift = extent / 2 - (at_zero / outwards).real, (lean / outwards).real
        wall, roof = (drift + 1e-9, room), (1 + pitch * drift, solid.top + pitch * room)
        for factor, bound in (wall, roof):  # inside, factor * height <= bound
            upper = np.where(factor > 0, np.minimum(upper, bound / factor), upper)
            lower = np.where(factor < 0, np.maximum(lower, bound / factor), lower)
    return np.where(upper > lower, upper, -np.inf)


def _leaf_echoes(crowns: Crowns, pulses: Pulses, generator: Generator) -> tuple[Array, Array]:
    """Give the pulse and the height of each leaf that is in a pulse's way, up to three a crown."""
    rows, numbers = pulses.near(crowns.places, crowns.radii * 1.2)
    crown = Crowns(*(column[numbers] for column in crowns))
    offsets = (pulses.feet[rows] - crown.places) @ [1, 1j]
    lumps = 1 + 0.15 * np.sin(3 * np.angle(offsets) + numbers)
    out = np.minimum(np.abs(offsets) / (crown.radii * lumps), 1)
    dome, tall = np.sqrt(1 - out**2), crown.tops - crown.bottoms
    tops = crown.bottoms + tall * np.where(crown.are_cones, 1 - out, 0.3 + 0.7 * dome)
    bottoms = crown.bottoms + tall * np.where(crown.are_cones, 0, 0.3 - 0.3 * dome)
    heights = tops - generator.exponential(crown.depths, (3, len(rows))).cumsum(axis=0)
    is_inside = (heights > bottoms) & (out < 1)
    return np.broadcast_to(rows, heights.shape)[is_inside], heights[is_inside]


def _recorded(rows: Array, heights: Array, generator: Generator) -> Array:
    """Choose the echoes that a sensor keeps: all that it can tell apart, the last, or the ends."""
    order = np.lexsort((-heights, rows))
    is_first = np.diff(rows[order], prepend=-1) > 0
    # Each leaf may be the one that stops its pulse.
    stops = generator.random(len(order)) < generator.uniform(0.1, 0.7)
    before = stops.cumsum() - stops
    order = order[before == np.maximum.accumulate(before * is_first)]
    is_first = np.diff(rows[order], prepend=-1) > 0
    is_last = np.append(is_first[1:], True)
    is_apart = np.append(-np.diff(heights[order]), 0) > generator.uniform(0.5, 3)
    kinds = (is_last | is_apart, is_last | is_apart, is_last | (is_first & is_apart), is_last)
    kept: Array = order[kinds[generator.integers(len(kinds))]]
    return kept


def _with_outliers(points: Array, codes: Array, generator: Generator) -> tuple[Array, Array]:
    """Move a few points far down, as echoes do that took a detour, or up, as birds are."""
    if generator.random() < 0.35:
        rows = generator.integers(len(points), size=int(log_uniform(generator, 1, 40)))
        moves = 40 ** generator.uniform(0.2, 1, len(rows))
        points[rows, 2] += moves * generator.choice([-1, -1, -1, 2], len(rows))
        codes[rows] = OTHER
    if generator.random() < 0.1:  # a cluster, as under a glass front
        distances = np.hypot(*(points - generator.choice(points))[:, :2].T)
        rows = np.flatnonzero(distances < generator.uniform(1, 5))[::2][:40]
        points[rows, 2] = points[rows, 2].min() - generator.uniform(4, 30)
        points[rows, 2] += generator.normal(0, 1, len(rows))
        codes[rows] = OTHER
    return points, codes
