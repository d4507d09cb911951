"""Streets, buildings, vehicles, walls and wires on a made-up landscape."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from ..core.relief import log_uniform
from ..core.samples import Array
from .land import BUILDING, OTHER, UPRIGHT, Land, Solid


class Plot(NamedTuple):
    """A rectangle of land."""

    centre: Array
    sides: Array

    def divided(self, generator: Generator, longest: float, gap: float = 0) -> Iterator["Plot"]:
        """Halve it unevenly until no side is over `longest`, with a gap at each cut."""
        axis = int(self.sides.argmax())
        if self.sides[axis] <= longest:
            yield self
            return
        along, first = np.eye(2)[axis], generator.uniform(0.35, 0.65)
        for share, end in ((first, -1), (1 - first, 1)):
            cut = along * (self.sides[axis] - (self.sides[axis] - gap) * share)
            part = Plot(self.centre + end * cut / 2, self.sides - cut)
            yield from part.divided(generator, longest, gap)


class District(NamedTuple):
    """A way of building. Each pair is the range of a draw.

    Attributes:
        plot: the longest side of a plot.
        cover: the share of each of its sides that the building takes.
        eaves: their height.
        flat_roofs: their share.
    """

    plot: tuple[float, float]
    cover: tuple[float, float]
    eaves: tuple[float, float]
    flat_roofs: float


_VILLAS = District((18, 45), (0.35, 0.7), (2.4, 7), 0.15)
_SHACKS = District((12, 24), (0.55, 0.95), (2.2, 6), 0.35)
_OLD_TOWN = District((14, 30), (0.9, 1.05), (5, 20), 0.2)
_FLATS = District((35, 90), (0.4, 0.85), (8, 35), 0.6)
_HALLS = District((60, 160), (0.55, 0.95), (4, 16), 0.7)
_DISTRICTS = [_VILLAS, _VILLAS, _VILLAS, _SHACKS, _OLD_TOWN, _OLD_TOWN, _FLATS, _FLATS, _HALLS]


def build_town(land: Land, generator: Generator) -> None:
    """Divide the land by streets, and build on some of the blocks."""
    built = generator.choice([0.2, 0.6, 1.0, 1.0])
    usual = _DISTRICTS[generator.integers(len(_DISTRICTS))]
    whole = Plot(generator.uniform(-30, 30, 2), np.full(2, land.side + 60))
    longest, street = max(usual.plot[1], log_uniform(generator, 50, 120)), generator.uniform(5, 16)
    for block in whole.divided(generator, longest, street):
        if generator.random() > built or _is_outside(land, block):
            continue
        district = _DISTRICTS[generator.integers(len(_DISTRICTS))]
        district = usual if generator.random() < 0.7 else district
        has_terraces, has_walls, is_askew = generator.random(3) < (0.6, 0.4, 0.3)
        for plot in block.divided(generator, generator.uniform(*district.plot)):
            if (
                _is_outside(land, plot)
                or land.is_paved[land.window(plot.centre, plot.sides / 4)].any()
            ):
                continue
            if has_terraces and np.ptp(land.heights[land.window(plot.centre, plot.sides / 2)]) < 14:
                bank = log_uniform(generator, 0.3, 5)
                land.level(plot.centre, plot.sides * generator.uniform(0.3, 0.5), bank)
            if generator.random() < 0.85:
                angle = generator.uniform(-0.7, 0.7) * (is_askew and district.cover[0] < 0.9)
                _add_building(land, plot, district, angle, generator)
            elif generator.random() < 0.5:
                _add_vehicles(land, plot, generator)
            if has_walls:
                _add_wall(land, plot, generator)
        for beside in np.eye(2):
            kerb = block.centre + beside * (block.sides / 2 + 1.5)
            _add_vehicles(land, Plot(kerb, np.where(beside, 2, block.sides)), generator)
    if generator.random() < 0.2:
        _add_wires(land, generator)


def _is_outside(land: Land, plot: Plot) -> bool:
    return bool((np.abs(plot.centre) - plot.sides / 2 > land.side / 2).any())


def _add_building(
    land: Land, plot: Plot, district: District, angle: float, generator: Generator
) -> None:
    """Build a main part with lower wings, or four wings around a yard."""
    sides = plot.sides * generator.uniform(*district.cover, 2)
    centre = plot.centre + (plot.sides - sides) * generator.uniform(-0.5, 0.5, 2)
    window = land.window(centre, sides / 2)
    ground, eaves = land.heights[window], log_uniform(generator, *district.eaves)
    if np.ptp(ground) > 15:
        return
    land.is_paved[window] = True
    # On a hillside, a roof may be hardly above the ground at its back.
    floor = max(float(ground.mean()), float(ground.max()) + 1 - eaves)
    is_flat = generator.random() < district.flat_roofs
    pitch = generator.uniform(0, 0.06) if is_flat else generator.uniform(0.15, 1.1)
    turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])

    def add(offset: Array, size: Array, height: float, pitch: float) -> None:
        x, y = centre + turn @ offset
        pitch = min(pitch, 12 / size.min())
        right = UPRIGHT if size.min() < 8 and generator.random() < 0.25 else pitch
        ends = pitch if generator.random() < 0.35 else UPRIGHT
        place = (x, y, size.max(), size.min(), angle + np.pi / 2 * size.argmax())
        heights = (float(ground.min()) - 5, floor + height)
        land.solids.append(Solid(BUILDING, *place, *heights, pitch, right, ends))

    if sides.min() > 25 and generator.random() < 0.35:
        depth = generator.uniform(7, sides.min() / 3)
        for outwards in generator.permutation([*np.eye(2), *-np.eye(2)])[
            : generator.integers(2, 5)
        ]:
            size = np.where(outwards, depth, sides)
            add(outwards * (sides - depth) / 2, size, eaves * generator.choice([1, 1, 0.7]), pitch)
        return
    wings = generator.integers(4)
    main = sides * (generator.uniform(0.55, 1, 2) if wings else 1)
    middle = (sides - main) / 2 * generator.choice([-1, 1], 2)
    add(middle, main, eaves, pitch)
    for _ in range(wings):
        size = sides * generator.uniform(0.25, 0.8, 2)
        offset = (sides - size) / 2 * generator.choice([-1, 1], 2)
        height = max(eaves * generator.uniform(0.3, 1.1), 2.2)
        add(offset, size, height, pitch * generator.integers(2))
    for _ in range(generator.poisson(main.prod() / 200)):  # chimneys, dormers and plant rooms
        size, offset = (
            generator.uniform(0.6, 1 + main.min() / 5, 2),
            generator.uniform(-0.4, 0.4, 2),
        )
        height = eaves + min(pitch * main.min() / 4, 4) + generator.uniform(0.3, 2.5)
        add(middle + main * offset, size, height, 0)


def _add_vehicles(land: Land, plot: Plot, generator: Generator) -> None:
    """Park cars in rows, or else lorries or railway carriages."""
    is_large = generator.random() < 0.12
    size = np.array([generator.uniform(7, 25), 2.6] if is_large else [4.3, 1.8])
    axis, taken = int(plot.sides.argmax()), generator.random() ** 2
    spacing = np.roll(size + np.array([1.2, 1.0]), axis)
    rows = (
        np.arange(0, side, gap) - side / 2 for side, gap in zip(plot.sides, spacing, strict=True)
    )
    places = plot.centre + np.stack(np.meshgrid(*rows), axis=-1).reshape(-1, 2) + 1
    places = places[generator.random(len(places)) < taken][:60]
    for (x, y), z in zip(places, land.height_at(places), strict=True):
        body = (x, y, size[0], size[1], axis * np.pi / 2, z + 0.3)
        if is_large:
            land.solids.append(Solid(OTHER, *body, z + generator.uniform(2.6, 4)))
        else:
            top, cabin = z + generator.uniform(0.7, 1.2), generator.uniform(0.3, 0.45)
            land.solids.append(Solid(OTHER, *body, top, 2, 2, cabin))


def _add_wall(land: Land, plot: Plot, generator: Generator) -> None:
    axis = generator.integers(2)
    x, y = middle = plot.centre + np.eye(2)[1 - axis] * plot.sides / 2
    z, height = float(land.height_at(middle[None])[0]), generator.uniform(0.8, 2.2)
    land.solids.append(
        Solid(OTHER, x, y, plot.sides[axis], 0.25, axis * np.pi / 2, z - 1, z + height)
    )


def _add_wires(land: Land, generator: Generator) -> None:
    x, y = middle = generator.uniform(-0.4, 0.4, 2) * land.side
    z = float(land.height_at(middle[None])[0]) + generator.uniform(7, 30)
    angle, apart = generator.uniform(0, np.pi), generator.uniform(0.5, 4)
    for wire in range(generator.integers(1, 5)):
        place = (x + wire * apart, y, 2 * land.side, generator.uniform(0.05, 0.3), angle)
        land.solids.append(Solid(OTHER, *place, z, z + 0.05))
