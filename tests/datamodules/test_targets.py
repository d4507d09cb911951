"""Named targets stay with their samples and their points."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from sparselight.datamodules import (
    Classes,
    Collate,
    DataError,
    Datasets,
    Points,
    Sample,
    Scans,
    SplatEncoder,
    TargetBatch,
    Values,
    VoxelEncoder,
)
from sparselight.datamodules import transforms as T

GENERATOR = np.random.default_rng(0)


def numbered(count, mass):
    """A point's feature, its height and its part all tell which point it is."""
    numbers = np.arange(count)
    targets = {"mass": mass, "height": Values(numbers, True), "part": Classes(numbers, True)}
    return Sample(numbers[:, None] * np.full(3, 9.0), 1, numbers[:, None], targets=targets)


def test_targets_follow_their_points_through_the_transforms():
    changes = [T.Orient(), T.DropPoints(0.4), T.Shift(), T.Flip()]
    batch = Collate(VoxelEncoder(1.0), changes)([numbered(30, 2.5), numbered(20, np.nan)])
    at_points = batch.inputs.features[batch.inverse, 1]
    assert 10 < len(at_points) < 50
    assert torch.equal(batch.targets["height"].values[:, 0], at_points.double())
    assert torch.equal(batch.targets["part"].values, at_points.long())
    np.testing.assert_equal(batch.targets["mass"].values.numpy(), [[2.5], [np.nan]])
    assert batch.targets["label"].values.tolist() == [1, 1]


def test_stray_points_have_no_targets():
    targets = Collate(VoxelEncoder(), [T.AddNoise(strays=0.5)])([numbered(40, 1.0)]).targets
    assert len(targets["height"].values) > 40
    assert targets["height"].known().sum() == targets["part"].known().sum() == 40


def test_a_transform_that_loses_the_targets_is_named():
    def rebuild(points, generator):
        return replace(points, targets={"label": points.targets["label"]})

    with pytest.raises(DataError, match="rebuild.*lost track of the target 'mass'"):
        Collate(VoxelEncoder(), [rebuild])([numbered(3, 1.0)])


@pytest.mark.parametrize(
    ("targets", "message"),
    [
        ({"other": 1.0}, "one sample has the targets"),
        ({"mass": [1.0, 2.0]}, "must be Values of shape"),
        ({"mass": Classes(1)}, "must be Values of shape"),
        ({"mass": "heavy"}, "must hold numbers"),
    ],
)
def test_samples_must_have_targets_alike(targets, message):
    samples = [Sample(np.eye(3), targets={"mass": 1.0}), Sample(np.eye(3), targets=targets)]
    with pytest.raises(DataError, match=message):
        Collate(VoxelEncoder())(samples)


def test_a_vote_is_the_same_in_any_batch_and_keeps_every_point():
    collate = Collate(VoxelEncoder(1.0), [T.Orient(), T.DropPoints(0.5)], vote=3)
    alone, among = collate([numbered(9, 1.0)]), collate([numbered(5, 1.0), numbered(9, 1.0)])
    assert len(alone.inverse) == 9
    assert torch.equal(
        alone.inputs.coords[alone.inverse, 1:], among.inputs.coords[among.inverse[5:], 1:]
    )


def test_a_plain_tuple_of_three_is_no_batch():
    x, labels = torch.zeros(2, 1), torch.tensor([0, 1])
    with pytest.raises(DataError, match="expects batches of .inputs, targets."):
        TargetBatch.of((x, labels, labels))


@pytest.mark.parametrize("mirror", [False, True])
def test_orient_is_uniform_and_rigid(mirror):
    turned = T.Orient(mirror)(Points.of([Sample(np.eye(3))] * 2000), GENERATOR)
    matrices = turned.positions.reshape(-1, 3, 3)
    np.testing.assert_allclose(matrices @ matrices.transpose(0, 2, 1) - np.eye(3), 0, atol=1e-12)
    np.testing.assert_allclose(matrices.mean(0), 0, atol=0.05)
    assert np.linalg.det(matrices).mean() == pytest.approx(0 if mirror else 1, abs=0.08)


def test_splatting_keeps_the_count_and_the_centre_of_mass():
    positions, masses = GENERATOR.normal(size=(7, 3)) * 3, GENERATOR.random((7, 1))
    x, inverse = SplatEncoder().encode(Points.of([Sample(positions, features=masses)]))
    corners, features = x.coords[:, 1:].numpy(), x.features.numpy()
    assert features[:, 0].sum() == pytest.approx(7)
    np.testing.assert_allclose(features[:, 1] @ corners, masses[:, 0] @ positions, atol=1e-5)
    assert np.array_equal(corners[inverse], positions.round())


def dots(labels):
    return [Sample(np.full((1, 2), float(row)), label) for row, label in enumerate(labels)]


def test_folds_cover_the_pool_once_and_keep_the_classes_in_proportion():
    samples, validated = dots([0] * 20 + [1] * 5), []
    for fold in range(5):
        splits = Datasets(samples, 2, test=samples[:1], folds=5, fold=fold).splits
        train, val = ([int(s.points[0, 0]) for s in part] for part in splits[:2])
        assert sorted(train + val) == list(range(25))
        assert sorted(s.label for s in splits.val) == [0, 0, 0, 0, 1]
        validated += val
    assert sorted(validated) == list(range(25))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"folds": 5}, "data.fold=range.5."),
        ({"fold": 0}, "needs their number"),
        ({"folds": 3, "fold": 3}, "fold must be"),
        ({"folds": 9, "fold": 0}, "cannot fill 9 folds"),
        ({"balance": True, "max_sites": 9}, "leave out data.max_sites"),
    ],
)
def test_settings_that_cannot_work(options, message):
    with pytest.raises(ValueError, match=message):
        _ = Datasets(dots([0, 1, 0]), 2, **options).splits


def test_balance_draws_each_class_equally_often():
    samples = dots([0] * 570 + [1] * 24 + [-1] * 6)
    data = Datasets(samples, 3, val=[], encoder=VoxelEncoder(), balance=True, batch_size=600)
    (batch,) = data.train_dataloader()
    assert set(batch.targets.tolist()) == {0, 1}
    assert batch.targets.float().mean() == pytest.approx(0.5, abs=0.07)


@pytest.mark.parametrize(("target", "features"), [("heat", ["intensity"]), ("Intensity", [])])
def test_a_target_is_never_found_as_a_feature(write, target, features):
    rows = "".join(f"{n},{n},0,{n},{n}\n" for n in range(9))
    path = write("a.csv", f"x,y,z,intensity,heat\n{rows}")
    assert Scans(path, features="auto", targets=target).features == features
