import numpy as np
import pytest
import torch

from sparselight.datamodules import Collate, Points, Sample, StrokeEncoder, transforms

BASIS = Points.of([Sample(np.eye(3))] * 200)


def apply(transform):
    """Each sample's image of the unit vectors."""
    return transform(BASIS, np.random.default_rng(0)).positions.reshape(-1, 3, 3)


def spans(values, low, high):
    margin = (high - low) / 20
    return low <= values.min() < low + margin and high - margin < values.max() <= high


def test_rotate_turns_about_the_remaining_axis():
    matrices = apply(transforms.Rotate(30))
    np.testing.assert_allclose(
        matrices @ matrices.transpose(0, 2, 1), [np.eye(3)] * 200, atol=1e-12
    )
    assert (matrices[:, 2] == [0, 0, 1]).all()
    assert spans(np.degrees(np.arcsin(matrices[:, 0, 1])), -30, 30)


@pytest.mark.parametrize("per_axis", [False, True])
def test_scale(per_axis):
    factors = apply(transforms.Scale(0.2, per_axis)).diagonal(axis1=1, axis2=2)
    assert spans(factors, 0.8, 1.2)
    assert (factors[:, 0] != factors[:, 1]).all() == per_axis


def test_shear():
    change = apply(transforms.Shear(0.3)) - np.eye(3)
    assert spans(change, -0.3, 0.3)
    assert not change.diagonal(axis1=1, axis2=2).any()


def test_shift_moves_a_sample_whole_and_jitter_each_point():
    shifts = apply(transforms.Shift(2)) - np.eye(3)
    assert spans(shifts, -2, 2)
    assert np.ptp(shifts, axis=1).max() < 1e-12
    assert (apply(transforms.Jitter(0.5)) - np.eye(3)).std(axis=1, ddof=1).mean() == pytest.approx(
        0.45, abs=0.05
    )


def test_augmentation_follows_the_seed():
    collate, samples = Collate(StrokeEncoder(), [transforms.Jitter(2)]), [Sample(np.eye(2), 0)]
    first, again = (torch.manual_seed(3) and collate(samples).inputs.to_dense() for _ in range(2))
    assert torch.equal(first, again)
    assert not torch.equal(first, collate(samples).inputs.to_dense())


def test_flip_mirrors_only_its_axes():
    signs = apply(transforms.Flip([1])).diagonal(axis1=1, axis2=2)
    assert (signs[:, [0, 2]] == 1).all()
    assert 70 < (signs[:, 1] == -1).sum() < 130


def test_dropping_and_adding_points_keeps_labels_with_their_points():
    values = np.arange(1000.0)[:, None]
    points, generator = (
        Points.of([Sample(values, np.arange(1000), values)] * 2),
        np.random.default_rng(0),
    )
    fewer = transforms.DropPoints(0.25)(points, generator)
    assert len(fewer.sample) == pytest.approx(1500, abs=70)
    assert (fewer.labels == fewer.positions[:, 0]).all()
    noisy = transforms.AddNoise(0.5, "uniform", strays=0.1)(points, generator)
    real = noisy.labels >= 0
    assert (real.sum(), (~real).sum()) == (2000, pytest.approx(200, abs=45))
    assert spans((noisy.features - noisy.positions)[real], -0.5, 0.5)
    assert (np.diff(noisy.sample) >= 0).all()
