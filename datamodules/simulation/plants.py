"""Woods, single trees, bushes and hedges on a made-up landscape."""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from ..core.relief import log_uniform
from ..core.samples import Array
from .land import Land, patches

_MOST_IN_A_STAND = 3000


class Crowns(NamedTuple):
    """Each has a row in every array.

    Attributes:
        places: `[n, 2]`.
        bottoms, tops: the heights between which it has leaves.
        are_cones: as conifers are. The others are round.
        depths: how far a pulse goes into its leaves, on average, before an echo.
    """

    places: Array
    radii: Array
    bottoms: Array
    tops: Array
    are_cones: Array
    depths: Array


def grow_plants(land: Land, generator: Generator) -> Crowns:
    """Plant a few stands of trees and of bushes, each of one kind, and some hedges."""
    stands = []
    for low, high in ((8, 35), (3, 20), (1.5, 6), (0.5, 2.5)):
        height = log_uniform(generator, low, high)
        has_cones = height > 2 and generator.random() < 0.35
        radius = height**0.7 * generator.uniform(0.35, 0.9) * (0.7 if has_cones else 1)
        is_closed = generator.random() < 0.3
        cover = generator.uniform(0.5, 2) if is_closed else generator.random() ** 2 * 0.25
        count = min(round(cover * land.side**2 / (np.pi * radius**2)), _MOST_IN_A_STAND)
        places = generator.uniform(-0.5, 0.5, (count + 1, 2)) * land.side
        places = places[patches(places, generator, 40, generator.uniform(0.05, 1))]
        stands.append(_stand(land, places, height, radius, has_cones, generator))
    for _ in range(generator.integers(1 + int(land.side / 20))):
        along = (
            np.arange(0, generator.uniform(5, 50), 0.7)[:, None] * np.eye(2)[generator.integers(2)]
        )
        places = generator.uniform(-0.5, 0.5, 2) * land.side + along
        stands.append(_stand(land, places, generator.uniform(1, 3), 0.9, False, generator))
    return Crowns(*map(np.concatenate, zip(*stands, strict=True)))


def _stand(
    land: Land, places: Array, height: float, radius: float, has_cones: bool, generator: Generator
) -> Crowns:
    places = places[~land.is_paved[land.cells_of(places)]]
    count, ground = len(places), land.height_at(places)
    sizes = generator.lognormal(0, generator.uniform(0.05, 0.35), count)
    trunks = generator.uniform(0, 0.7) * (height > 3) * generator.uniform(0.7, 1.2, count)
    return Crowns(
        places,
        radius * sizes * generator.uniform(0.8, 1.2, count),
        ground + height * sizes * trunks,
        ground + height * sizes,
        np.full(count, has_cones),
        np.full(count, height**0.6 * log_uniform(generator, 0.1, 1.2)),
    )
