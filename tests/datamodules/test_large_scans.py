"""Scans in cells, crops and tiles, against the whole file as laspy reads it."""

import pickle

import laspy
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from las_files import saved, terrain
from sparselight.datamodules import DataError, ScanEncoder, Scans, VoxelEncoder
from sparselight.datamodules.encoding import restore_data
from sparselight.datamodules.scans.boxes import Rectangle
from sparselight.datamodules.sources.cache import Entry

pytestmark = pytest.mark.usefixtures("small_pieces")

LABEL_MAP = {"ground": 2, "vegetation": [3, 4, 5], "building": 6}
NUMBER_OF = np.array([-1, -1, 0, 1, 1, 1, 2, -1])


@pytest.fixture
def load(tmp_path):
    def made(scan, name="a.laz", **options):
        settings = {"label_map": LABEL_MAP, "val_fraction": 0, "cache_dir": tmp_path / "cache"}
        return Scans(saved(scan, tmp_path / name), **settings | options)

    return made


def in_order(points):
    return points[np.lexsort(points.T)]


def test_a_streamed_scan_is_the_file_in_its_own_order(load):
    scan = terrain()
    scan.withheld[5::50] = 1
    scan.intensity[:2000] //= 8  # the first pieces fit a narrower type
    scan.user_data[-10:] = 9  # the last one has a new category
    scan.classification[-3:] = 3
    features = ["intensity", "gps_time", "user_data"]
    scan.gps_time = np.arange(6000) * 0.1 + 3e8
    data = load(scan, features=features, categories={"user_data": None})
    (sample,), kept = data.splits.train, np.array(scan.withheld) == 0
    assert np.array_equal(sample.points, scan.xyz[kept])
    assert np.array_equal(sample.label, NUMBER_OF[scan.classification][kept])
    numbers = np.column_stack([scan.intensity, scan.gps_time])[kept]
    expected = (numbers - numbers.mean(axis=0)) / numbers.std(axis=0)
    assert np.allclose(sample.features[:, :2], expected, atol=1e-5)
    assert np.array_equal(sample.features[:, 2:], scan.user_data[kept, None] == [0, 9])


def test_any_box_gives_exactly_its_points(load):
    scan = terrain()
    data = load(scan)
    stored = data._store.scan_of(data.index.items[0])
    assert len(stored.counts) > 30

    @given(st.integers(0, 5999), st.floats(0, 80))
    def check(row, side):
        low = scan.xyz[row, :2]  # a point on the edge belongs to the box below it
        is_inside = ((scan.xyz[:, :2] > low) & (scan.xyz[:, :2] <= low + side)).all(axis=1)
        found = stored.rows_in(Rectangle(low, low + side))["row"]
        assert sorted(found) == np.flatnonzero(is_inside).tolist()

    check()


def test_a_crop_reads_as_much_from_a_scan_of_any_size(load, monkeypatch):
    read, spans = [], Entry.spans
    monkeypatch.setattr(Entry, "spans", lambda *a: read.append(spans(*a)) or read[-1])

    def bytes_in_crops(scale):
        data = load(terrain(6000 * scale**2, 60 * scale, 40 * scale), f"{scale}.las", crop_size=6)
        crops = data.splits.train
        read.clear()
        assert all(np.ptp(crops[0].points[:, :2], axis=0).max() <= 6 for _ in range(50))
        return sum(map(len, read))

    assert bytes_in_crops(4) < 1.5 * bytes_in_crops(1)


def test_crops_stay_out_of_the_strip_that_validates(load):
    data = load(terrain(), crop_size=30, val_fraction=0.25)
    (strip,) = data.splits.val
    assert len(strip.points) == pytest.approx(1500, rel=0.25)
    cropped = np.concatenate([data.splits.train[0].points[:, 0] for _ in range(30)])
    assert cropped.max() < strip.points[:, 0].min() or cropped.min() > strip.points[:, 0].max()
    assert len(pickle.loads(pickle.dumps(data.splits.train))[0].points)


@pytest.mark.parametrize("shape", [(60, 40), (400, 6), (6, 400)], ids=str)
@pytest.mark.parametrize("has_stray", [False, True])
def test_tiles_score_each_point_once_and_keep_to_their_size(load, shape, has_stray, caplog):
    scan = terrain(6000, *shape)
    if has_stray:
        scan.x[4321] = scan.y[4321] = 0
    data = load(scan, tile_points=1500, tile_margin=4, encoder=VoxelEncoder(0.5))
    tiles = list(data.scoring_loader(data.splits.train).dataset.samples)
    assert 5 <= len(tiles) <= 12
    assert max(len(tile.points) for tile in tiles) < 1.4 * 1500
    scored = np.concatenate([np.c_[t.points, t.label][t.label >= 0] for t in tiles])
    labels = NUMBER_OF[scan.classification]
    assert np.array_equal(in_order(scored), in_order(np.c_[scan.xyz, labels][labels >= 0]))
    assert ("such as point 4,322 at (0, 0," in caplog.text) == has_stray


def test_real_targets_are_missing_in_a_margin(load):
    scan = terrain()
    data = load(scan, label_map=None, targets="intensity", tile_points=1500, tile_margin=4)
    batches = list(data.scoring_loader(data.splits.train))
    values = torch.cat([batch.targets["intensity"].values for batch in batches])
    assert len(values) > 6000
    assert sorted(values[~values.isnan()].tolist()) == sorted(scan.intensity)


def test_the_label_field_is_judged_by_the_whole_file(load):
    scan = terrain()
    scan.add_extra_dim(laspy.ExtraBytesParams("label", "u1"))
    scan.label = np.array(scan.classification)
    assert load(scan).classes == list(LABEL_MAP)
    scan.label[-1] = 9
    with pytest.raises(DataError, match=r"classification \(4 values\) or label \(5 values\)"):
        load(scan, "b.las").load()


def test_auto_follows_the_density(load):
    auto = {"crop_size": "auto", "crops_per_scan": "auto", "features": "auto", "batch_size": 4}
    auto["encoder"] = ScanEncoder("auto")
    dense, sparse = (load(terrain(70_000, side, side), f"{side}.las", **auto) for side in (40, 160))
    for data in (dense, sparse):
        assert data.features == ["several_returns", "last_return", "intensity"]
        assert len(data.training_loader()) == 30
        inputs, targets, _ = next(iter(data.training_loader()))
        assert 2.5 < len(targets) / len(inputs.coords) < 6
    assert sparse.encoder.voxel_size[0] > 2 * dense.encoder.voxel_size[0]
    sides = [data.resolved.found["crop_size"] for data in (dense, sparse)]
    assert sides[1] / sides[0] == pytest.approx(4, rel=0.3)
    assert restore_data(dense.encoding()).encoder == dense.encoder


def test_auto_leaves_a_tiny_scan_whole(load):
    data = load(terrain(500), crop_size="auto", crops_per_scan="auto")
    assert [len(sample.points) for sample in data.splits.train] == [500]


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ({"crop_size": "big"}, "above 0, auto or null"),
        ({"tile_points": 0}, "tile_points"),
        ({"tile_margin": -1}, "tile_margin"),
        ({"any_sensor": "yes"}, "true or false"),
    ],
)
def test_a_wrong_setting_is_named(setting, words):
    with pytest.raises(ValueError, match=words):
        Scans("folder", **setting)


def test_any_sensor_gives_the_same_features_on_another_scale(load, tmp_path):
    scan, features = terrain(), ["several_returns", "last_return", "intensity"]
    model = restore_data(load(scan, features=features, any_sensor=True).encoding())

    def features_of(path):
        return model.input_from_file(path).samples[0].features

    plain = features_of(tmp_path / "a.laz")
    ranks = scan.intensity.argsort().argsort()
    assert np.corrcoef(plain[:, 2], ranks)[0, 1] > 0.99
    scan.intensity = scan.intensity * 15 + 40
    assert np.allclose(features_of(saved(scan, tmp_path / "b.las")), plain, atol=1e-5)

    scan.intensity[:] = scan.return_number[:] = 0
    scan.number_of_returns[:] = 1
    np.savetxt(tmp_path / "c.xyz", scan.xyz)
    blanks = [channel.blank for channel in model.coding.channels]
    for path in (saved(scan, tmp_path / "c.las"), tmp_path / "c.xyz"):
        assert np.allclose(features_of(path), blanks, atol=0.1)


@pytest.mark.parametrize("is_released", [False, True])
@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({}, None),
        ({"intensity": 15}, "intensity is from 3"),
        ({"intensity": 0}, "intensity is always 0"),
        ({"intensity": 0.01}, "intensity is from 2 to 8"),
        ({"number_of_returns": 0}, "several_returns is always 0"),
    ],
)
def test_a_field_that_is_far_outside_is_named_once(
    load, tmp_path, caplog, change, words, is_released
):
    encoding = load(terrain(), features=["several_returns", "intensity"]).encoding()
    if is_released:
        del encoding["profile"]
    other = terrain(seed=1)
    for name, factor in change.items():
        other[name] = (np.array(other[name]) * factor).astype(np.uint16)
    path = saved(other, tmp_path / "other.las")
    predicting = restore_data(encoding)
    scoring = restore_data(encoding, overrides={"path": path, "cache_dir": tmp_path / "cache"})
    for use in (
        lambda: predicting.input_from_file(path),
        lambda: scoring.scoring_loader(scoring.splits.train),
    ):
        caplog.clear()
        use(), use()
        warnings = [message for message in caplog.messages if message.startswith("Warning")]
        assert [words in warning for warning in warnings] == [True] * bool(words)


def test_a_far_other_density_is_named(load, tmp_path, caplog):
    model = restore_data(load(terrain(12_000)).encoding())
    model.input_from_file(saved(terrain(8000), tmp_path / "b.las"))
    assert "the density" not in caplog.text
    model.input_from_file(saved(terrain(3000), tmp_path / "c.las"))
    assert "c.las, the density is 1." in caplog.text
