"""Data is what it was, and is not bent to fit."""

import os

import numpy as np
import pytest
import torch

import sparselight as sl
from sparselight.datamodules import (
    Collate,
    DataError,
    Sample,
    Scans,
    Shapes,
    Strokes,
    VoxelEncoder,
    collate,
    transforms,
)
from sparselight.datamodules.batching.loading import BatchPlanner
from sparselight.datamodules.batching.packing import Packer


def table(points, labels, **fields):
    columns = np.column_stack([points, labels, *fields.values()])
    header = ",".join(["x", "y", "z", "label", *fields])
    return "\n".join([header, *(",".join(map(repr, row)) for row in columns.tolist())])


@pytest.fixture
def scans(tmp_path):
    def make(**options):
        whole = {"val_fraction": 0, "test_fraction": 0, "cache_dir": tmp_path / "cache"}
        return Scans(tmp_path / "data", **whole | options)

    return make


def line(count, start=0.0):
    return start + np.arange(count)[:, None] * np.ones(3)


def test_a_file_that_another_run_parses_anew_is_an_error_and_never_a_mixture(write, scans):
    write("a.csv", table(line(4), [1, 1, 2, 2]))
    early, started = scans(crop_size=None, crops_per_scan=1), scans(features=["z"])
    assert early.classes == started.classes == ["1", "2"]
    started.splits.train[0]
    write("a.csv", table(line(4, 10), [2, 2, 3, 3]))
    assert scans().classes == scans(features=["z"]).classes == ["2", "3"]
    with pytest.raises(DataError, match="a.csv was changed"):
        early.splits.train[0]
    assert np.array_equal(started.splits.train[0].points, line(4))  # it has its own version open


def test_a_file_that_was_only_touched_is_the_same_version(write, scans):
    path = write("a.csv", table(line(4), [1, 1, 2, 2]))
    early = scans()
    assert early.classes
    os.utime(path, (1, 1))
    assert scans().classes
    assert early.splits.train[0].label.tolist() == [0, 0, 1, 1]


def test_a_file_that_changes_while_it_is_parsed_is_an_error(write, tmp_path):
    class Racing(Strokes):
        def parse(self, path):
            parsed = super().parse(path)
            path.write_text("0,0,9,9,b\n0,0,9,9,b\n")
            return parsed

    with pytest.raises(DataError, match="changed while it was being read"):
        Racing(write("a.csv", "0,0,1,1,2,2,7\n"), cache_dir=tmp_path / "cache").load()


DAMAGE = {
    "a zeroed tail": lambda data: data[:-3000] + bytes(3000),
    "one bit": lambda data: data[:-2000] + bytes([data[-2000] ^ 64]) + data[-1999:],
    "a label in the header": lambda data: data.replace(b'"7"', b'"8"'),
}


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_a_damaged_entry_is_parsed_again(write, scans, tmp_path, damage):
    write("a.csv", table(line(200), [5, 7] * 100))
    assert scans().classes
    (entry,) = (tmp_path / "cache").iterdir()
    assert damage(entry.read_bytes()) != entry.read_bytes()
    entry.write_bytes(damage(entry.read_bytes()))
    data = scans()
    assert data.classes == ["5", "7"]
    assert np.array_equal(data.splits.train[0].points, line(200))
    assert data.splits.train[0].label.tolist() == [0, 1] * 100


@pytest.mark.parametrize("is_open", [False, True])
def test_damage_during_a_run_is_an_error(write, scans, tmp_path, is_open):
    write("a.csv", table(line(200), [5, 7] * 100))
    samples = scans().splits.train
    if is_open:
        samples[0]
    (entry,) = (tmp_path / "cache").iterdir()
    with entry.open("r+b") as file:
        file.seek(-3000, os.SEEK_END)
        file.write(bytes(3000))
    os.utime(entry, (1, 1))  # the clock may not have ticked
    with pytest.raises(DataError, match="removed or damaged"):
        samples[0]


ONE_SITE = sl.SparseTensor.from_dense(torch.ones(1, 1, 1))
WAYS_TO_LABEL = {
    "a sample": lambda label: Collate(VoxelEncoder())([Sample(line(1), label)]),
    "a sample's points": lambda label: Collate(VoxelEncoder())(
        [Sample(line(1), np.array([label]))]
    ),
    "a pair": lambda label: collate([(ONE_SITE, label)]),
    "a pair's sites": lambda label: collate([(ONE_SITE, torch.tensor([label]))]),
}


@pytest.mark.parametrize("batch", WAYS_TO_LABEL.values(), ids=WAYS_TO_LABEL)
def test_a_label_is_never_rounded(batch):
    assert (batch(7.0).targets.tolist(), batch(7.0).targets.dtype) == ([7], torch.int64)
    for label in (7.53, float("nan")):
        with pytest.raises(DataError, match=f"whole number of a class.*got {label}"):
            batch(label)


def test_an_arrays_labels_are_never_rounded(tmp_path):
    np.savez(tmp_path / "shapes.npz", x=np.ones((2, 4, 4, 4)), y=[1.0, 7.53])
    with pytest.raises(DataError, match="shapes.npz: .*got 7.53"):
        Shapes(tmp_path / "shapes.npz").load()


@pytest.mark.parametrize(
    ("sites", "most"),
    [(np.arange(10, 50), 100), (np.arange(1, 13), 20), (np.arange(50, 400, 7), 300)],
)
def test_batches_filled_by_sites_are_fresh_in_each_epoch(sites, most):
    planner = BatchPlanner(len(sites), 1, True, Packer(sites, most))
    epochs = [[order.rows for order in planner] for _ in range(12)]
    for batches in epochs:
        assert len(batches) == len(planner) <= 1.35 * np.minimum(sites, most).sum() / most + 1
        assert sorted(row for rows in batches for row in rows) == list(range(len(sites)))
        assert all(len(rows) == 1 or 0 < sites[rows].sum() <= most for rows in batches)
    shared = [{frozenset(rows) for rows in batches if len(rows) > 1} for batches in epochs]
    assert len(set.intersection(*shared)) == 0
    planner.set_epoch(2)
    assert [order.rows for order in planner] == epochs[2]


@pytest.mark.parametrize(
    ("given", "mean", "std"),
    [
        ({"feature_mean": [10.0]}, 10, np.std([1, 3, 5, 7])),
        ({"feature_std": [10.0]}, 4, 10),
        ({"feature_mean": 1, "feature_std": 2}, 1, 2),
    ],
)
def test_a_given_mean_or_deviation_is_used_by_itself(write, scans, given, mean, std):
    write("a.csv", table(line(4), [1] * 4, heat=[1, 3, 5, 7]))
    features = scans(features=["heat"], **given).splits.train[0].features
    np.testing.assert_allclose(features[:, 0], (np.array([1, 3, 5, 7]) - mean) / std)


@pytest.mark.parametrize("given", [{"feature_mean": [1, 2, 3]}, {"feature_std": [1, 0]}])
def test_a_mean_or_deviation_that_does_not_fit_is_refused(scans, given):
    with pytest.raises(DataError, match="for each of heat, z"):
        scans(features=["heat", "z"], **given)


def test_a_small_deviation_survives_a_large_mean(write, scans):
    times = 3.1e8 + np.random.default_rng(0).uniform(0, 4, 900)
    times.sort()  # so that the files differ in their means
    for name, part in zip("abc", np.split(times, [100, 500]), strict=True):
        ones = np.ones(len(part))
        write(f"{name}.csv", table(line(len(part)), ones, time=part, constant=ones * (3.1e8 + 0.1)))
    coding = scans(features=["time", "constant"]).coding
    mean, std = coding.mean, coding.std
    np.testing.assert_allclose(mean, [times.mean(), 3.1e8 + 0.1], rtol=1e-14)
    np.testing.assert_allclose(std, [times.std(), 1], rtol=1e-6)


@pytest.mark.parametrize("stray", [0, 1e7, -3.4e38])
def test_a_stray_point_is_named_and_leaves_its_neighbours_as_they_were(write, scans, caplog, stray):
    points = np.random.default_rng(0).uniform(0, 4, (300, 3)) + np.array([770500, 6277550, 900])
    points[17] = stray
    write("tile.csv", table(points, [1] * 300))
    data = scans(transforms=[transforms.Rotate(axes=(0, 2)), transforms.Rotate()], crops_per_scan=8)
    inputs, _, inverse = next(iter(data.train_dataloader()))
    assert (
        f"tile.csv: 1 point(s) lie far from the rest, such as point 18 at ({stray:.10g},"
        in caplog.text
    )
    counts = sl.ops.submanifold_conv(inputs, torch.ones(1, 1, 3, 3, 3)).features[inverse, 0]
    assert (counts[17::300] == 1).all()
    assert counts.mean() > 5
    assert len(inputs.coords) > 8 * 150


def test_closing_a_gap_changes_no_result():
    from sparselight.datamodules.encoders.gaps import close_gaps

    near = np.random.default_rng(0).uniform(-9, 9, (400, 3))
    closed = close_gaps(np.vstack([near, [[-1e9] * 3]]), 1)
    shifts = closed[:-1] - np.floor(near)
    assert np.abs(closed).max() < 20_000
    assert (shifts == shifts[0]).all()
    assert (shifts % 4096 == 0).all()
    assert close_gaps(near, 1) is near
