"""Scans of cones on flat ground, whose objects are known, and a stored model that finds them."""

from pathlib import Path

import laspy
import numpy as np
import pyproj

MODEL = Path(__file__).parent / "formats/instances-v1/model.safetensors"
CORNER = np.array([607000.0, 5503000.0, 900.0])  # in UTM zone 11
GROUND, TREE, BUSH = 2, 5, 3


def grove(columns=4, rows=4, seed=0, count=None):
    """Give points near the origin, each one's object, and its class. Cones stand 4 m apart."""
    generator = np.random.default_rng(seed)
    ground = generator.random((columns * rows * 40, 3)) * (4 * columns, 4 * rows, 0.1)
    parts = [(ground, 0, GROUND)]
    for number, place in enumerate(list(np.ndindex(columns, rows))[:count], 1):
        code, height = [(TREE, 6), (BUSH, 2)][int(generator.random() < 0.3)]
        depth, angle = np.sqrt(generator.random(90)), generator.uniform(0, 2 * np.pi, 90)
        cone = np.column_stack([np.cos(angle), np.sin(angle), -np.ones(90)]) * depth[:, None]
        top = [*(4 * np.array(place) + generator.uniform(1.6, 2.4, 2)), height + 1]
        parts.append((cone * (1.3, 1.3, height) + top, 7 * number, code))
    points, numbers, codes = zip(*parts, strict=True)
    lengths = list(map(len, points))
    return np.concatenate(points), np.repeat(numbers, lengths), np.repeat(codes, lengths)


def save(path, points, numbers=None, codes=None, crs="EPSG:32611", scale=0.001):
    las = laspy.create(point_format=6)
    las.header.offsets, las.header.scales = np.floor(points.min(axis=0)), np.resize(scale, 3)
    if crs:
        las.header.add_crs(pyproj.CRS(crs))
    las.x, las.y, las.z = points.T
    if numbers is not None:
        las.add_extra_dim(laspy.ExtraBytesParams("tree", np.asarray(numbers).dtype))
        las["tree"] = numbers
    if codes is not None:
        las.classification = codes
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    las.write(path)
    return Path(path)


def save_groves(folder, counts=(None, None, None), columns=4):
    """Write a scan for each number of cones. The last is for the test."""
    for seed, count in enumerate(counts):
        points, numbers, codes = grove(columns, columns, seed, count)
        name = "test" if seed == len(counts) - 1 else f"plot{seed}"
        save(Path(folder, f"{name}.laz"), points + CORNER + (100 * seed, 0, 0), numbers, codes)
    return [f"data.path={folder}", "data.instance=tree", "data.test=test.laz"]


def same_objects(one, other):
    """Whether two numberings divide the points alike."""
    pairs = np.unique(np.column_stack([one, other]), axis=0)
    is_one_to_one = len(pairs) == len(np.unique(one)) == len(np.unique(other))
    return is_one_to_one and np.array_equal(np.asarray(one) == 0, np.asarray(other) == 0)
