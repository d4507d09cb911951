"""The transforms and the encoder for scans, against plain loops."""

import numpy as np
import pytest

from sparselight.datamodules import Collate, DataError, Points, Sample, ScanEncoder, VoxelEncoder
from sparselight.datamodules import transforms as t
from sparselight.datamodules.core.samples import Channel, CodedSample

CHANNELS = [Channel("several_returns", 0), Channel("last_return", 1), Channel("Intensity", 0.25)]
CHANNELS += [Channel("red", 0.5)]


def samples(count=4, size=400):
    generator = np.random.default_rng(0)
    made = []
    for _ in range(count):
        several = generator.random(size) < 0.5
        last = ~several | (generator.random(size) < 0.5)
        features = np.column_stack([several, last, generator.normal(size=(size, 2))])
        positions = generator.uniform(-20, 20, (size, 3))
        made.append(CodedSample(positions, np.arange(size), features, channels=CHANNELS))
    return made


def applied(transform, **options):
    before = Points.of(samples(**options))
    copy = Points.of(samples(**options))
    after = transform(before, np.random.default_rng(1))
    assert np.array_equal(before.positions, copy.positions)
    assert np.array_equal(before.features, copy.features)
    return before, after


def test_mixing_joins_pairs_and_keeps_every_label():
    before, after = applied(t.MixScenes(1), count=5)
    assert np.array_equal(after.sample, np.repeat([0, 0, 2, 2, 4], 400))
    assert np.array_equal(after.labels, before.labels)
    batch = Collate(ScanEncoder(4.0), [t.MixScenes(1)])(samples())
    assert batch.inputs.coords[:, 0].unique().tolist() == [0, 2]
    with pytest.raises(DataError, match="targets for each point"):
        Collate(VoxelEncoder(), [t.MixScenes()])([Sample(np.eye(3), label=1)])


def test_elastic_moves_are_of_the_given_size_and_smooth():
    before, after = applied(t.Elastic(voxels=2, wavelength=32), count=40)
    assert (after.positions - before.positions).std() == pytest.approx(2, rel=0.15)
    line = Points.of([Sample(np.linspace(0, (50, 0, 0), 501))])
    moves = t.Elastic(2, 32)(line, np.random.default_rng(0)).positions - line.positions
    assert np.abs(np.diff(moves, axis=0)).max() < 0.2 < np.ptp(moves, axis=0).min()


def test_a_tilt_adds_a_plane_to_the_height():
    before, after = applied(t.Tilt(0.5, probability=1), count=1)
    assert np.array_equal(after.positions[:, :2], before.positions[:, :2])
    rise = after.positions[:, 2] - before.positions[:, 2]
    slopes = np.linalg.lstsq(before.positions[:, :2], rise, rcond=None)[0]
    assert np.allclose(before.positions[:, :2] @ slopes, rise)
    assert 0 < np.linalg.norm(slopes) <= 0.5


def test_thinning_keeps_each_point_with_its_label():
    before, after = applied(t.Thin(0.2, probability=1), count=30)
    shares = np.bincount(after.sample) / 400
    assert 0.15 < shares.min() < 0.3 < 0.8 < shares.max()
    assert np.array_equal(after.positions, before.positions[after.sample * 400 + after.labels])


def test_single_returns_come_in_three_ways():
    before, after = applied(t.SingleReturns(1), count=20)
    assert (after.features[:, :2] == (0, 1)).all()
    kept = before.features[after.sample * 400 + after.labels]
    assert np.array_equal(after.features[:, 2:], kept[:, 2:])
    ways = {len(np.unique(kept[after.sample == n, :2], axis=0)) for n in range(20)}
    assert ways == {1, 2, 3}


def test_features_are_changed_by_name_or_group():
    before, dropped = applied(t.DropFeatures(["intensity", "colour"], probability=1))
    assert (dropped.features[:, 2:] == (0.25, 0.5)).all()
    assert np.array_equal(dropped.features[:, :2], before.features[:, :2])
    _, jittered = applied(t.JitterFeatures("Red"), count=1)
    old = before.features[:400]
    assert np.array_equal(jittered.features[:, :3], old[:, :3])
    factor, shift = np.polyfit(old[:, 3], jittered.features[:, 3], 1)
    assert np.allclose(old[:, 3] * factor + shift, jittered.features[:, 3], atol=1e-5)
    assert 0 < abs(factor - 1) <= 0.2
    with pytest.raises(DataError, match="names the feature 'nir'"):
        applied(t.DropFeatures("nir"))


def test_a_vote_takes_nothing_away():
    plain = Collate(VoxelEncoder(1.0))(samples())
    taking = [t.DropFeatures(probability=1), t.Thin(probability=1), t.MixScenes(1)]
    voted = Collate(VoxelEncoder(1.0), taking, vote=1)(samples())
    assert np.array_equal(voted.inputs.features, plain.inputs.features)


def test_offsets_and_heights_are_those_of_a_loop():
    points = Points.of([Sample(sample.points * (1, 1, 0.2)) for sample in samples(2, 1500)])
    x, inverse = ScanEncoder(1.0, heights=[1, 3]).encode(points)
    coords = x.coords.numpy()
    means = np.array([points.positions[inverse == row].mean(axis=0) for row in range(len(coords))])
    assert np.allclose(x.features[:, 1:4], 2 * (means - coords[:, 1:]) - 1, atol=1e-5)
    for column, side in [(4, 1), (5, 3)]:
        squares = coords[:, 1:3] // side
        is_near = np.abs(squares[:, None] - squares).max(axis=2) <= 1
        is_near &= coords[:, None, 0] == coords[:, 0]
        heights = means[:, 2] - np.where(is_near, means[:, 2], np.inf).min(axis=1)
        assert np.allclose(x.features[:, column], np.log1p(heights) / 2, atol=1e-5)
