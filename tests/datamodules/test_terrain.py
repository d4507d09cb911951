"""Other ground and other densities: the transforms, and made-up scans."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sparselight.datamodules import (
    DataError,
    Points,
    Sample,
    Simulated,
    Vectors,
    VoxelEncoder,
)
from sparselight.datamodules.simulation.data import simulated_scan
from sparselight.datamodules.simulation.land import BUILDING, UPRIGHT, Solid
from sparselight.datamodules.simulation.lidar import Pulses, _entry_heights
from sparselight.datamodules.transforms import Density, Terrain


def field(side=40.0, density=4.0, seed=0):
    places = np.random.default_rng(seed).uniform(0, side, (int(density * side**2), 2))
    return np.column_stack([places, np.zeros(len(places))])


def in_metres(transform, samples, seed, voxel=(1.0, 1.0, 0.25)):
    placed = VoxelEncoder(voxel).place(Points.of(samples))
    changed = transform(placed, np.random.default_rng(seed))
    return placed.positions * voxel, changed.positions * voxel, changed


@given(st.integers(0, 999))
def test_terrain_keeps_walls_upright_and_heights_above_the_ground(seed):
    ground = field(density=0.2)
    sample = Sample(np.vstack([ground, ground + np.array([0, 0, 7.0])]))
    before, after, _ = in_metres(Terrain(probability=1), [sample], seed)
    assert np.array_equal(before[:, :2], after[:, :2])
    low, high = np.split(after[:, 2], 2)
    assert np.allclose(high - low, 7)
    assert np.ptp(low) > 0


@pytest.mark.parametrize("voxel", [(1.0, 1.0, 0.25), (0.02, 0.02, 0.02)])
def test_a_slope_is_in_the_datas_own_proportions_and_vectors_follow_it(voxel):
    slopes, sample = [], Sample(field(density=0.1), targets={"east": Vectors([1.0, 0, 0])})
    for seed in range(60):
        _, after, changed = in_metres(Terrain(0.8, 0, 0, 1), [sample], seed, voxel)
        design = np.column_stack([after[:, :2], np.ones(len(after))])
        (along_x, along_y, _), error, *_ = np.linalg.lstsq(design, after[:, 2], rcond=None)
        assert error < 1e-9
        assert np.allclose(changed.targets["east"].values[0] * voxel, [1, 0, along_x])
        slopes.append(np.hypot(along_x, along_y))
    assert min(slopes) < 0.05
    assert 0.65 < max(slopes) <= 0.8


def test_steps_make_cliffs_up_to_their_height():
    line = Sample(np.column_stack([np.arange(-40, 40, 0.5), np.zeros((160, 2))]))
    heights = [in_metres(Terrain(0, 0, 10, 1), [line], seed)[1][:, 2] for seed in range(100)]
    assert max(np.abs(np.diff(own)).max() for own in heights) > 2
    assert 8 < max(map(np.ptp, heights)) <= 30


@pytest.mark.parametrize("own", [0.05, 4.0, 80.0])
def test_density_spans_its_range_whatever_the_samples_own(own):
    sample = Sample(field(30, own))
    found = [len(in_metres(Density(probability=1), [sample], n)[1]) / 900 for n in range(80)]
    assert min(own, 0.07) <= min(found) <= 0.15
    assert 0.6 * min(own, 50) <= max(found) <= min(own, 55)


@pytest.mark.parametrize("transform", [Terrain(probability=1), Density(probability=1)])
@pytest.mark.parametrize("points", [np.zeros((0, 3)), np.ones((1, 3)), np.ones((5, 3)), np.eye(2)])
def test_samples_without_an_area_pass(transform, points):
    changed = transform(Points.of([Sample(points)] * 2), np.random.default_rng(0))
    assert changed.positions.shape == (2 * len(points), points.shape[1])
    assert np.isfinite(changed.positions).all()


@pytest.mark.parametrize(
    ("kind", "arguments", "words"),
    [
        (Terrain, {"slope": -1}, "slope must be a number from 0 up"),
        (Terrain, {"steps": "high"}, "steps must be a number"),
        (Density, {"least": 0}, "0 < least <= most"),
        (Density, {"least": 5, "most": 1}, "0 < least <= most"),
    ],
)
def test_wrong_settings_are_named(kind, arguments, words):
    with pytest.raises(DataError, match=words):
        kind(**arguments)


@given(st.integers(0, 999))
def test_a_pulse_enters_a_solid_where_small_steps_do(seed):
    generator = np.random.default_rng(seed)
    pitches = generator.choice([0.3, 1.0, UPRIGHT], 2)
    solid = Solid(BUILDING, 1, -1, 9, 6, generator.uniform(0, 7), 2, 8, 0.5, *pitches)
    feet, leans = generator.uniform(-7, 7, (50, 2)), generator.uniform(-0.25, 0.25, (50, 2))
    pulses, rows = Pulses(feet, generator.normal(size=50), leans), np.arange(50)
    found = _entry_heights(Solid(*np.tile(solid, (50, 1)).T), pulses, rows)

    heights = np.arange(2, 15, 0.002)[:, None]
    x, y = (feet - (1, -1) + leans * (heights - pulses.ground)[..., None]).transpose(2, 0, 1)
    cos, sin = np.cos(solid.angle), np.sin(solid.angle)
    along, across = np.abs(x * cos + y * sin), y * cos - x * sin
    rises = [solid.left * (3 - across), solid.right * (3 + across), solid.ends * (4.5 - along)]
    is_inside = (along < 4.5) & (np.abs(across) < 3) & (heights < 8 + np.min(rises, axis=0))
    wanted = np.where(is_inside, heights, -np.inf).max(axis=0)
    assert np.isclose(found, wanted, atol=0.003).sum() >= 49  # a step may pass over a corner


def test_simulated_scans_repeat_and_have_plants_and_roofs_above_their_ground():
    scans = [simulated_scan(0, number) for number in range(12)]
    assert np.array_equal(simulated_scan(0, 3).points, scans[3].points)
    above = {1: [], 5: [], 6: []}
    for scan in scans:
        points, codes = scan.points, scan.fields["classification"]
        ground = points[codes == 2]
        for point, code in zip(points[codes != 2][::40], codes[codes != 2][::40], strict=True):
            nearest = np.hypot(*(ground - point)[:, :2].T).argmin()
            above[code].append(point[2] - ground[nearest, 2])
    assert 0.3 < np.median(above[1]) < np.median(above[6])
    assert np.quantile(above[6], 0.1) > 1
    assert np.quantile(above[5], 0.1) > 0


def test_simulated_data_is_written_once_and_makes_a_model_of_plain_scans(tmp_path):
    first = Simulated(count=3, cache_dir=tmp_path)
    assert first.classes == ["ground", "vegetation", "building", "other"]
    times = [path.stat().st_mtime_ns for path in first.folder.files]
    again = Simulated(count=3, cache_dir=tmp_path)
    assert [path.stat().st_mtime_ns for path in again.folder.files] == times
    assert again.content_digest() != Simulated(count=3, seed=1, cache_dir=tmp_path).content_digest()
    assert again.encoding()["kind"] == "scans"
