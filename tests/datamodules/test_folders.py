import gzip
import io
import os
import struct

import numpy as np
import pytest
import torch
from PIL import Image

import sparselight as sl
from helpers import by_coordinate
from sparselight.datamodules import (
    DataError,
    Datasets,
    Images,
    Scans,
    ShapeEncoder,
    Shapes,
    Strokes,
    VoxelEncoder,
    collate,
)
from sparselight.datamodules import transforms as T

STROKE = "x,y\n0,0\n3,4\n"
SQUARE = "OFF4 1 0\n0 0 0\n1 0 0\n1 1 0\n0 1 0\n4 0 1 2 3\n"


@pytest.fixture
def root(tmp_path):
    (tmp_path / "data").mkdir()
    return tmp_path / "data"


def sizes(data):
    return [len(split) for split in data.splits[:3]]


def png(pixels):
    buffer = io.BytesIO()
    Image.fromarray(np.array(pixels, np.uint8)).save(buffer, "PNG")
    return buffer.getvalue()


def everything(data):
    return next(iter(data.scoring_loader(data.splits.train)))


@pytest.mark.parametrize(
    "layout", ["{split}/{name}/{n}.csv", "{name}/{split}/{n}.CSV", "{name}/{n}_{split}.csv"]
)
def test_splits_and_classes_come_from_the_layout(write, root, layout, caplog):
    for name in ("train", "e\u0301 b"):  # a class may be called train
        for split, count in (("Train", 3), ("valid", 1), ("test", 2)):
            for n in range(count):
                write(
                    layout.format(split=split, name=name, n=n), f"{STROKE}{count},{len(name) + n}\n"
                )
    for litter in (".DS_Store", "__MACOSX/a/._0.csv", "README.txt", "notes.pdf"):
        write(litter, b"\0\1")
    data = Strokes(root)
    assert (sizes(data), data.classes) == ([6, 2, 4], ["train", "é b"])
    assert (data.in_channels, data.dim) == (3, 2)
    assert "Passed over 1 file(s)" in caplog.text


def test_splits_by_pattern_or_by_a_seeded_draw(write, root):
    for n in range(40):
        write(f"{'ab'[n % 2]}/{n}.csv", f"x,y\n{n},0\n")
    assert sizes(Strokes(root, test="*/3?.csv")) == [27, 3, 10]
    assert sizes(Strokes(root, train="a/*", test=["b/1.csv", "b/3.csv"], val_fraction=0)) == [
        20,
        0,
        2,
    ]
    first, again, other = (
        [s.points[0, 0] for s in Strokes(root, split_seed=seed).splits.test] for seed in (0, 0, 1)
    )
    assert first == again != other
    assert sorted(n % 2 for n in first) == [0, 0, 0, 1, 1, 1]
    with pytest.raises(DataError, match="matches no file"):
        Strokes(root, test="*.xyz").load()


def test_a_tra_and_tes_pair_is_a_split(write, root):
    write("digits.tra", "0,0,1,1,2,2,10\n0,0,1,1,2,5,9\n")
    write("digits.tes", "0,0,1,1,2,3,9\n")
    data = Strokes(root)
    assert (sizes(data), data.classes, data.splits.test[0].label) == ([2, 0, 1], ["9", "10"], 0)


def test_the_cache_follows_files_and_settings(write, root, tmp_path, monkeypatch):
    path, parsed, parse = write("a/0.off", SQUARE), [], Shapes.parse
    monkeypatch.setattr(
        Shapes, "parse", lambda self, path: parsed.append(path) or parse(self, path)
    )

    def load(**options):
        return Shapes(root, **{"cache_dir": tmp_path / "cache", **options}).splits.train[0].points

    assert np.array_equal(load(), load())
    assert len(parsed) == 1
    assert len(load(surface_points=9)) == 9
    before = path.stat()
    path.write_text(SQUARE.replace("1 0 0", "5 0 0"))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert load()[:, 0].max() > 4
    for entry in (tmp_path / "cache").iterdir():
        entry.write_bytes(entry.read_bytes()[:-9])
    assert load()[:, 0].max() > 4
    assert load(cache_dir=path / "not a folder")[:, 0].max() > 4
    assert len(parsed) == 5


def test_non_finite_points_are_dropped_with_a_count(write, root, caplog):
    write("a/0.xyz", "0 0 0\nnan 1 1\n2 inf 2\n")
    write("a/1.xyz", "nan 0 0\n")
    for _ in range(2):
        caplog.clear()
        batch = everything(Shapes(root))
        assert "Dropped 3 non-finite point(s) from 2 file(s)" in caplog.text
    assert (batch.inputs.coords.tolist(), batch.inputs.batch_size) == ([[0, 16, 16, 16]], 2)


def test_a_mesh_becomes_its_surface(write, root):
    write("square/train/0.off", SQUARE)
    sites = everything(Shapes(root, encoder=ShapeEncoder(12, 9.9))).inputs.coords
    assert sites[:, 1:3].tolist() == [[x, y] for x in range(1, 11) for y in range(1, 11)]


@pytest.mark.parametrize("packed", [True, False])
def test_occupancy_grids_keep_their_cells_even_when_empty(root, packed):
    grids = (np.random.default_rng(0).random((4, 6, 6, 6)) < 0.2).astype(np.uint8)
    grids[3] = 0
    arrays = {"X_train": grids, "y_train": [0, 1, 0, 1], "X_test": 1 - grids[:1], "y_test": [1]}
    if packed:
        np.savez(root / "shapes.npz", **arrays)
    else:
        for name, array in arrays.items():
            np.save(root / name, array)
    data = Shapes(root, encoder=ShapeEncoder(8, 7), val_fraction=0)
    inputs, targets = everything(data)
    assert (sizes(data), targets.tolist()) == ([4, 0, 1], [0, 1, 0, 1])
    assert np.array_equal(inputs.to_dense()[:, 0, 1:7, 1:7, 1:7], grids)


@pytest.mark.parametrize("on_paper", [False, True])
def test_images_sparse_and_dense(write, root, on_paper):
    ink = np.zeros((5, 5))
    ink[1, 3], ink[2, 2] = 255, 10
    write("a/0.PNG", png(255 - ink if on_paper else ink))
    assert by_coordinate(everything(Images(root)).inputs) == {(0, 1, 3): [1]}
    dense = Images(
        root, threshold=None, invert=on_paper, transforms=[T.RandomCrop(3), T.MeanStd([0.5], [2])]
    )
    np.testing.assert_allclose(
        everything(dense).inputs[0, 0], (ink[1:4, 1:4] / 255 - 0.5) / 2, atol=1e-6
    )
    assert (dense.in_channels, dense.spatial_size) == (1, (3, 3))


def test_colour_images_of_different_sizes(write, root):
    write("a/0.png", png(np.full((4, 4, 3), (255, 0, 0))))
    write("b/0.png", png(np.full((4, 8, 3), (0, 0, 255))))
    assert everything(Images(root)).inputs.to_dense().sum((2, 3)).tolist() == [
        [16, 0, 0],
        [0, 0, 8],
    ]


@pytest.mark.parametrize(
    ("dataset", "prefix", "name", "site"),
    [
        ("fashion_mnist", "", "Trouser", (0, 0, 1)),
        ("emnist_letters", "emnist-letters-", "a", (0, 1, 0)),
    ],
)
def test_idx_files(write, root, dataset, prefix, name, site):
    for split, faint in (("train", 0), ("t10k", 1)):
        write(
            f"raw/{prefix}{split}-images-idx3-ubyte.gz",
            gzip.compress(struct.pack(">HBB3I4B", 0, 8, 3, 1, 2, 2, 0, 255, 0, faint)),
        )
        write(f"raw/{prefix}{split}-labels-idx1-ubyte", struct.pack(">HBBIB", 0, 8, 1, 1, 1))
    data = Images(root, dataset=dataset)
    inputs, targets = everything(data)
    assert (sizes(data), data.classes[targets[0]], by_coordinate(inputs)) == (
        [1, 0, 1],
        name,
        {site: [1]},
    )


def test_a_data_set_that_is_not_on_disk_is_asked_of_torchvision(root, monkeypatch):
    def offline(folder, download):
        raise RuntimeError("no network")

    monkeypatch.setattr("torchvision.datasets.MNIST", offline)
    with pytest.raises(DataError, match="cannot download mnist; put its IDX files in"):
        Images(root, dataset="mnist").load()


def test_image_helpers():
    image = torch.arange(35.0).view(1, 7, 5)
    assert torch.equal(T.CenterCrop(4)(image), image[:, 1:5, 0:4])
    offsets = {T.RandomCrop(4).crop(image)[1:] for _ in range(200)}
    assert offsets == {(top, left) for top in range(4) for left in range(2)}
    assert torch.equal(T.RandomCrop(9).crop(image, 2, 0)[0], image[:, 2:])
    assert T.NormalizeRange()(torch.tensor([0.0, 5, 10])).tolist() == pytest.approx(
        [-1, 0, 1], abs=1e-6
    )
    assert T.NormalizeRange()(torch.ones(2)).tolist() == [-1, -1]
    red = torch.tensor([1.0, 0, 0]).view(3, 1, 1)
    assert T.CaffePreprocess()(red).flatten().tolist() == pytest.approx(
        [-103.939, -116.779, 131.32]
    )
    torch.testing.assert_close(T.CaffeDeprocess()(T.CaffePreprocess()(red)), red)


def test_scans(write, root, caplog):
    for y, name in enumerate(["north.csv", "south.csv"]):
        rows = (f"{6277550 + n / 10},{y},0,{(2, 3, 4, 9)[n % 4]},{n}\n" for n in range(100))
        write(name, "X,Y,Z,Classification,Intensity\n" + "".join(rows))
    options = {
        "label_map": {"tree": [3, 4], "ground": 2},
        "features": ["intensity"],
        "crop_size": 2,
        "crops_per_scan": 5,
    }
    data = Scans(root, test="south*", val_fraction=0.2, encoder=VoxelEncoder(0.05), **options)
    assert (sizes(data), data.classes, data.in_channels, data.dim) == (
        [5, 1, 1],
        ["tree", "ground"],
        2,
        3,
    )
    assert "labels are ignored: 9" in caplog.text
    inputs, targets, inverse = next(iter(data.test_dataloader()))
    assert targets.tolist() == [1, 0, 0, -1] * 25
    np.testing.assert_allclose(
        inputs.features[inverse, 1], (np.arange(100) - 49.5) / np.arange(100).std(), atol=1e-6
    )
    crops = [data.splits.train[n % 5].points[:, 0] for n in range(50)]
    assert all(0.9 <= np.ptp(crop) <= 2.01 for crop in crops)
    assert max(map(max, crops)) < min(data.splits.val[0].points[:, 0])
    with pytest.raises(
        DataError,
        match=r"north\.csv: it has no field 'red'\. Its fields are classification, intensity",
    ):
        Scans(root, features=["red"]).load()


def test_a_users_own_dataset():
    items = [
        (
            sl.SparseTensor(
                torch.ones(n, 2), torch.stack([torch.zeros(n), torch.arange(n)], 1).long()
            ),
            n % 2,
        )
        for n in range(1, 11)
    ]
    inputs, targets = collate(items[:2])
    assert (inputs.coords.tolist(), targets.tolist()) == ([[0, 0], [1, 0], [1, 1]], [1, 0])
    assert collate([(x, torch.ones(len(x.coords))) for x, _ in items[:2]]).inverse.tolist() == [
        0,
        1,
        2,
    ]
    data = Datasets(items, classes=2, max_sites=12, val_fraction=0)
    loader = data.train_dataloader()
    for _ in range(2):
        sites = [len(batch.inputs.coords) for batch in loader]
        assert (sum(sites), len(sites)) == (55, len(loader))
        assert max(sites) <= 12
