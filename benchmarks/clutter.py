"""Write depth-camera scans of boxes, cans and balls that touch and lie on top of each other.

The objects are 5 to 30 cm long. Each scan is a PLY file in metres, in the coordinates of a camera
that looks along z from any side and with any roll. The field `object` numbers the objects.
"""

import argparse
from pathlib import Path
from typing import NamedTuple

import numpy as np

from sparselight.datamodules import Cloud
from sparselight.datamodules.core.samples import Array
from sparselight.datamodules.formats.meshes.ply import write_ply

_TABLE = 0.55  # half its side
_CELL = 0.005  # of the map of the heap's height


class Solid(NamedTuple):
    """The cube from -1 to 1, rounded in its first `round_axes`, then scaled, turned and moved."""

    round_axes: int
    half_sides: Array
    turn: Array
    centre: Array

    def depths(self, origins: Array, rays: Array) -> tuple[Array, Array]:
        """Give how far each ray goes until it enters and leaves, or infinities if it misses."""
        start = (origins - self.centre) @ self.turn / self.half_sides
        step = rays @ self.turn / self.half_sides
        with np.errstate(divide="ignore", invalid="ignore"):
            ends = np.sort([(-1 - start) / step, (1 - start) / step], axis=0)
            enter, leave = ends[0].max(axis=1), ends[1].min(axis=1)
            if self.round_axes:
                p, d = start[..., : self.round_axes], step[..., : self.round_axes] + 1e-12
                a, b, c = (d * d).sum(-1), (p * d).sum(-1), (p * p).sum(-1) - 1
                root = np.sqrt(b * b - a * c)
                enter, leave = np.maximum(enter, (-b - root) / a), np.minimum(leave, (root - b) / a)
        hits = enter < leave
        return np.where(hits, enter, np.inf), np.where(hits, leave, np.inf)


def heap(generator: np.random.Generator, count: int) -> list[Solid]:
    """Drop solids near the middle of a table, each until it touches what is below it."""
    across = np.arange(-_TABLE, _TABLE, _CELL)
    floor = np.stack(np.meshgrid(across, across, [0.0]), axis=-1).reshape(-1, 3)
    heights, solids = np.zeros(len(floor)), []
    for _ in range(count):
        round_axes = int(generator.choice([0, 0, 2, 2, 3]))
        sides = generator.uniform(0.05, [0.16, 0.16, 0.3])
        sides[:round_axes] = sides[0]
        axes = np.eye(3)[:, np.roll(range(3), int(generator.random() < 0.6))]  # most lie down
        turn = _about_z(generator.uniform(0, 2 * np.pi)) @ axes
        solid = Solid(round_axes, sides / 2, turn, np.append(generator.uniform(-0.2, 0.2, 2), 0))
        bottoms, tops = solid.depths(floor, np.array([[0, 0, 1.0]]))
        under = np.isfinite(bottoms)
        lift = (heights - bottoms)[under].max()
        heights[under] = tops[under] + lift
        solids.append(solid._replace(centre=np.append(solid.centre[:2], lift)))
    return solids


def scan(generator: np.random.Generator, count: int, width: int = 320) -> Cloud:
    """Look at a heap of so many objects, with a picture of this `width`."""
    azimuth, roll = generator.uniform(0, 2 * np.pi, 2)
    tilt = generator.uniform(0.2, 1.1)  # from straight down
    leaning = [[1, 0, 0], [0, -np.cos(tilt), np.sin(tilt)], [0, -np.sin(tilt), -np.cos(tilt)]]
    camera = _about_z(azimuth) @ np.array(leaning) @ _about_z(roll)
    origin = (0, 0, 0.12) - camera[:, 2] * generator.uniform(0.85, 1.25)
    pixels = np.linspace(-0.55, 0.55, width), np.linspace(-0.41, 0.41, width * 3 // 4)
    rays = np.stack(np.meshgrid(*pixels, [1.0]), axis=-1).reshape(-1, 3)
    table = Solid(0, np.array([_TABLE, _TABLE, 0.02]), np.eye(3), np.array([0, 0, -0.02]))
    solids = [table, *heap(generator, count)]
    depths = np.array([solid.depths(origin, rays @ camera.T)[0] for solid in solids])
    seen = np.flatnonzero(np.isfinite(nearest := depths.min(axis=0)))
    noisy = nearest[seen] + 0.0015 * nearest[seen] ** 2 * generator.standard_normal(len(seen))
    numbers = depths.argmin(axis=0)[seen].astype(np.int32)
    return Cloud(rays[seen] * noisy[:, None], {"object": numbers})


def _about_z(angle: float) -> Array:
    cosine, sine = np.cos(angle), np.sin(angle)
    return np.array([[cosine, -sine, 0], [sine, cosine, 0], [0, 0, 1]])


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.clutter", description=__doc__)
    parser.add_argument("folder", type=Path, help="a new one, which gets train/ and test/")
    parser.add_argument("--scans", type=int, nargs=2, default=[45, 30], help="in those two")
    parser.add_argument("--width", type=int, default=640, help="of the camera's picture")
    options = parser.parse_args()
    generator = np.random.default_rng(0)
    for split, count in zip(("train", "test"), options.scans, strict=True):
        (options.folder / split).mkdir(parents=True)
        for number in range(count):
            cloud = scan(generator, int(generator.integers(3, 15)), options.width)
            with (path := options.folder / split / f"{number:03}.ply").open("wb") as file:
                write_ply(file, cloud, path=path)


if __name__ == "__main__":
    main()
