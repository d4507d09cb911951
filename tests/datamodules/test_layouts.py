"""Data sets as they are published: several files to a cloud, lists of splits, and indexes."""

import contextlib
import io
import json
import os

import h5py
import numpy as np
import pytest
import torch

from sparselight.datamodules import DataError, Images, Scans, Shapes, read_cloud
from sparselight.datamodules.sources import parallel

POINTS = np.random.default_rng(0).uniform(0, 5, (30, 3)).round(3)
LABELS = np.arange(30) % 2 + 1
WHOLE = {"val_fraction": 0, "test_fraction": 0}


def rows(*columns, header=""):
    text = io.StringIO()
    np.savetxt(text, np.column_stack(columns), "%.10g", header=header, comments="")
    return text.getvalue()


def npy(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


def splits_of(data):
    return {item.source.path.stem: item.split for item in data.index.items}


@pytest.fixture
def root(tmp_path):
    return tmp_path / "data"


@pytest.mark.parametrize(
    "labels",
    [
        rows(LABELS),
        "label\r\n" + rows(LABELS).replace("\n", "\r\n") + "\r\n",
        rows(LABELS).encode("utf-16"),
        rows(LABELS).encode("utf-8-sig"),
    ],
    ids=["plain", "heading", "utf-16", "bom"],
)
def test_labels_in_a_file_beside_the_points(write, root, labels, caplog):
    write("a.txt", rows(POINTS))
    write("a.labels", labels)
    write("unlabelled.txt", rows(POINTS))
    data = Scans(root, **WHOLE)
    (scan,) = data.splits.train
    assert (data.classes, scan.label.tolist()) == (["1", "2"], (LABELS - 1).tolist())
    assert "the labels are in its .labels file" in caplog.text
    assert "Passed over 1 scan(s) without a file of labels" in caplog.text
    assert [file.name for file in data.folder.find_files(root)] == ["a.txt", "unlabelled.txt"]


def test_a_file_of_labels_must_fit_and_is_watched(write, root):
    write("a.txt", rows(POINTS))
    write("a.labels", "wall\n" * 10 + "dining table\n" * 20)
    assert Scans(root).classes == ["dining table", "wall"]
    write("a.labels", rows(LABELS[:29]))
    with pytest.raises(DataError, match="a.labels: it has 29 labels, but the scan has 30 points"):
        Scans(root).load()
    write("a.labels", "1\n" * 20 + "one\n" + "1\n" * 9)
    with pytest.raises(DataError, match="a.labels, line 21: expected one number"):
        Scans(root).load()
    assert "label" not in read_cloud(root / "a.txt", layout=False).fields


def test_a_folder_of_arrays_is_one_scan(write, root, caplog):
    colours = np.arange(90, dtype=np.uint8).reshape(30, 3)
    for shift, scene in enumerate(["val/c", "train/a", "train/b", "test/d"]):
        write(f"{scene}/coord.npy", npy(POINTS + shift))
        write(f"{scene}/color.npy", npy(colours))
        write(f"{scene}/pose.npy", npy(np.eye(4)))
        if scene != "test/d":
            write(f"{scene}/segment.npy", npy(LABELS[:, None] - 2))
    data = Scans(root, features=["red", "blue"], feature_mean=0, feature_std=1)
    assert splits_of(data) == {"a": "train", "b": "train", "c": "val"}
    scan = data.splits.val[0]
    assert np.array_equal(scan.points, POINTS)
    assert np.array_equal(scan.features, colours[:, ::2])
    assert (data.classes, scan.label.tolist()) == (["0"], (LABELS - 2).tolist())
    assert "Passed over 3 array(s) named pose" in caplog.text
    assert data.folder.find_files(root / "test/d") == [root / "test/d"]
    assert np.array_equal(read_cloud(root / "test/d").fields["color_1"], colours[:, 1])


def test_a_folder_of_labelled_parts_is_one_scan(write, root, caplog):
    parts = {"wall_1": slice(10), "wall_2 (1)": slice(10, 15), "dining_table_1": slice(15, 30)}
    for name, own in parts.items():
        write(f"Area_1/hall/Annotations/{name}.txt", rows(POINTS[own]))
    write("Area_1/hall/hall.txt", rows(POINTS))
    write("Area_1/Area_1_alignmentAngle.txt", "## Global alignment angle\nhall 90\n")
    data = Scans(root, **WHOLE)
    (scan,) = data.splits.train
    assert data.classes == ["dining_table", "wall"]
    assert np.array_equal(scan.points[scan.label == 1], POINTS[:15])
    assert np.array_equal(scan.points[scan.label == 0], POINTS[15:])
    assert "1 other file(s) in folders that are one scan each" in caplog.text
    (root / "Area_1/hall/Annotations/wall_1.txt").rename(
        root / "Area_1/hall/Annotations/door_1.txt"
    )
    assert Scans(root).classes == ["dining_table", "door", "wall"]


@pytest.mark.parametrize("start", [".", "sequences", "sequences/00", "sequences/00/velodyne"])
def test_calibration_among_the_data(write, root, monkeypatch, start):
    write("sequences/00/velodyne/0.bin", np.c_[POINTS, LABELS].astype("<f4").tobytes())
    write("sequences/00/labels/0.label", (LABELS + (7 << 16)).astype("<u4").tobytes())
    write("sequences/00/calib.txt", "P0: 1 0 0 0 0 1 0 0 0 0 1 0\n")
    write("sequences/00/poses.txt", "1 0 0 0 0 1 0 0 0 0 1 0\n")
    write("sequences/00/times.txt", "0.0\n")
    monkeypatch.chdir(root / start)
    (scan,) = Scans(".", **WHOLE).splits.train
    assert scan.label.tolist() == (LABELS - 1).tolist()


def test_a_layout_of_ones_own(write, root, caplog):
    for name in "ab":
        write(f"scans/{name}_points.xyz", rows(POINTS))
        write(f"truth/{name}.txt", rows(LABELS))
        write(f"extra/{name}-heat.npy", npy(POINTS[:, 0] * 2))
    write("old/c.xyz", rows(POINTS))
    layout = {
        "points": "scans/{name}_points.xyz",
        "labels": "truth/{name}.txt",
        "fields": "extra/{name}-{field}.npy",
    }
    data = Scans(root, layout=layout, features="heat", feature_mean=0, feature_std=2, **WHOLE)
    assert [scan.label.tolist() for scan in data.splits.train] == [(LABELS - 1).tolist()] * 2
    assert np.array_equal(data.splits.train[0].features[:, 0], POINTS[:, 0])
    assert "Passed over 1 file(s) that data.layout does not name" in caplog.text


@pytest.mark.parametrize(
    ("layout", "message"),
    [
        ("kitti", "needs templates"),
        ({"points": "{name}.ply", "lables": "{name}.txt"}, "did you mean 'labels'"),
        ({"points": "{name}.ply", "labels": "{nmae}.txt"}, "has {nmae}"),
        ({"points": "/{name}.ply"}, "must be a relative path"),
    ],
)
def test_a_layout_is_checked(root, layout, message):
    with pytest.raises(DataError, match=message):
        Scans(root, layout=layout)


@pytest.fixture
def shapes(write):
    for name in ("chair/chair_1", "chair/chair_2", "chair/chair_3", "lamp/lamp_1", "lamp/lamp_2"):
        write(f"{name}.txt", rows(POINTS))


LISTED = {"chair_1": "train", "lamp_1": "train", "chair_2": "test", "lamp_2": "test"}


@pytest.mark.usefixtures("shapes")
@pytest.mark.parametrize(
    "form",
    [
        "{0}_{1}\n",
        "{0}/{0}_{1}.txt\n",
        "data/shapes/{0}/{0}_{1}.txt 3\n",
        ".\\{0}\\{0}_{1}.TXT,{0}\r\n\r\n",
        '"{0}_{1}"\n',
        "{0};{0}_{1}\n",
    ],
)
def test_lists_name_the_splits(write, root, form, caplog):
    for split, number in (("train", 1), ("test", 2)):
        write(f"my_{split}.txt", "".join(form.format(n, number) for n in ("chair", "lamp", "sofa")))
    write("filelist.txt", "chair/chair_1.txt\n")
    write("train_val.txt", "chair_1\nchair_3\n")
    assert splits_of(Shapes(root)) == LISTED
    assert "Passed over 1 line(s) that name no data file" in caplog.text
    assert "Passed over 1 file(s) that no pattern matches or list names" in caplog.text


@pytest.mark.usefixtures("shapes")
def test_lists_in_doubt_are_asked_for(write, root):
    write("small_train.txt", "chair_1\n")
    write("large_train.txt", "chair_1\nlamp_1\n")
    write("lists/held.json", json.dumps(["chair/chair_2", "lamp/lamp_2"]))
    with pytest.raises(DataError, match="may list the train split.*data.train="):
        Shapes(root).load()
    assert splits_of(Shapes(root, train="large_train.txt", test="lists/held.json")) == LISTED
    with pytest.raises(DataError, match="matches both data.train and data.test"):
        Shapes(root, train="large_train.txt", test="small_train.txt").load()
    write("lamp/chair_1.txt", rows(POINTS))
    with pytest.raises(DataError, match="line 1: 'chair_1' fits both chair/chair_1 and lamp/"):
        Shapes(root, train="large_train.txt").load()


@pytest.mark.usefixtures("shapes")
def test_published_splits_are_lenient_and_give_way(root):
    published = {"val": "*_9*", "test": "*_2*"}
    tested = lambda data: {k for k, split in splits_of(data).items() if split == "test"}  # noqa: E731
    assert tested(Shapes(root, published_splits=published)) == {"chair_2", "lamp_2"}
    assert tested(Shapes(root, published_splits=published, test="*_3*")) == {"chair_3"}
    assert set(splits_of(Shapes(root, exclude=["lamp/*", "*_1.*"]))) == {"chair_2", "chair_3"}


@pytest.mark.usefixtures("shapes")
def test_a_damaged_shape_is_not_taken_for_an_index(write, root):
    write("lamp/lamp_3.txt", "Access denied\n")
    with pytest.raises(DataError, match="lamp_3.txt, line 1: found no rows of numbers"):
        Shapes(root).load()


def test_a_list_splits_images_only_when_named(write, root):
    for name in "abcd":
        write(f"cat/{name}.pgm", b"P5 2 2 255 \0\0\0\xff")
    write("train.txt", "a\nb\n")
    write("test.txt", "cat/c.pgm\n")
    assert set(splits_of(Images(root)).values()) == {None}
    assert splits_of(Images(root, test="test.txt")) == {
        "a": None,
        "b": None,
        "c": "test",
        "d": None,
    }


def test_a_folder_of_unknown_files_is_refused_with_advice(write, root):
    write("chair/a.fbx", "")
    with pytest.raises(DataError, match=r"holds no files.*assimp export IN\.fbx"):
        Shapes(root).load()


def test_the_buffer_of_a_gltf_file_is_no_scan(write, root):
    trimesh = pytest.importorskip("trimesh")
    for name, content in trimesh.exchange.gltf.export_gltf(trimesh.creation.box()).items():
        write(f"box/{name}", content)
    data = Shapes(root)
    assert [file.suffix for file in data.folder.files] == [".gltf"]
    assert set(data.finder.companions(data.folder.files[0])) == set(root.glob("box/*.bin"))


def stack(path, labels, least=1):
    clouds = np.stack([POINTS * (n + least) for n in range(len(labels))]).astype(np.float32)
    path.parent.mkdir(exist_ok=True)
    with h5py.File(path, "w") as file:
        file["data"], file["normal"] = clouds, -clouds
        file["label"], file["pid"] = np.array(labels)[:, None], np.tile(LABELS, (len(labels), 1))
        file["version"] = 3
    return clouds


def test_stacks_in_hdf5_as_shapes(root, write, caplog):
    clouds = stack(root / "ply_data_train0.h5", [1, 0, 1])
    stack(root / "ply_data_test0.h5", [0], least=4)
    write("train_files.txt", "data/ply_data_train0.h5\n")
    data = Shapes(root, classes=["b", "a"], features="nz", feature_mean=0, feature_std=1, **WHOLE)
    assert [[shape.label for shape in split] for split in data.splits[:3]] == [[1, 0, 1], [], [0]]
    assert np.array_equal(data.splits.train[2].features[:, 0], -clouds[2, :, 2])
    assert "Passed over 2 array(s) named version" in caplog.text


def test_stacks_in_hdf5_as_scans(root):
    clouds = stack(root / "a.h5", [5, 6])
    scans = Scans(root, label="pid", **WHOLE).splits.train
    assert np.array_equal([scan.points for scan in scans], clouds)
    assert scans[1].label.tolist() == (LABELS - 1).tolist()


def test_hdf5_reads_no_other_file(root, write):
    other = write("secret", POINTS.tobytes())
    with h5py.File(root / "a.h5", "w") as file:
        file.create_dataset("points", (30, 3), "f8", external=[(other, 0, POINTS.nbytes)])
    with pytest.raises(DataError, match="kept in other files"):
        read_cloud(root / "a.h5")


def test_the_label_field_is_named_or_asked_for(write, root, caplog):
    write("a.txt", rows(POINTS, np.arange(30), LABELS, header="x y z label class"))
    with pytest.raises(DataError, match=r"label \(30 values\) or class \(2 values\).*data.label"):
        Scans(root).load()
    assert Scans(root, label="class").classes == ["1", "2"]
    assert "the labels are the field class" in caplog.text
    write(
        "a.txt", rows(POINTS, LABELS * 0, LABELS, LABELS, header="x y z classification class label")
    )
    assert Scans(root).classes == ["1", "2"]


def scan_in(unit, metres, colour_max=255):
    header = f"x({unit}) y({unit}) z({unit}) red label"
    return rows(POINTS / metres, np.linspace(0, colour_max, 30), LABELS, header=header)


def test_files_in_other_units_and_colour_depths_train_alike(write, root, caplog):
    write("a.txt", scan_in("m", 1))
    write("b.txt", scan_in("ft", 0.3048, 65535))
    data = Scans(root, features="red", **WHOLE)
    first, second = data.splits.train
    np.testing.assert_allclose([first.points, second.points], [POINTS, POINTS], atol=1e-6)
    np.testing.assert_allclose(first.features, second.features, atol=1e-6)
    assert "b.txt: lengths are converted from foot to metre" in caplog.text
    assert "a.txt: colours are converted from 0-255 to 0-65535" in caplog.text

    # As a saved model reads them.
    saved = data.encoding_settings()
    assert (saved["units"], saved["colour_max"]) == ("metre", 65535)
    (given,) = Scans(**saved).input_from_file(write("c.txt", scan_in("mm", 0.001, 1))).samples
    np.testing.assert_allclose(given.points, POINTS, atol=1e-6)
    np.testing.assert_allclose(given.features, first.features, atol=1e-6)


def test_files_in_feet_are_worked_on_in_metres_unless_asked(write, root, caplog):
    write("a.txt", scan_in("ft", 1))
    np.testing.assert_allclose(Scans(root, **WHOLE).splits.train[0].points, POINTS * 0.3048)
    assert np.array_equal(Scans(root, units="ft", **WHOLE).splits.train[0].points, POINTS)
    assert "the voxel's too, are in foot" in caplog.text
    with pytest.raises(DataError, match="data.units must be metre"):
        Scans(root, units="cubits")


def test_remarks_come_again_from_the_cache(write, root, caplog):
    for name in "ab":
        write(f"cat/{name}.txt", "# scanned in May\n" + rows(POINTS))
    for _ in range(2):
        caplog.clear()
        Shapes(root).load()
        assert "Passed over 2 line(s) of titles or comments in" in caplog.text


@pytest.mark.skipif(not hasattr(os, "sched_getaffinity"), reason="only Linux parses in parallel")
def test_parsing_in_parallel_changes_nothing(write, root, tmp_path, monkeypatch):
    for n in range(40):
        write(f"class{n % 3}/{n}.txt", rows(POINTS * (n + 1)))
    alone = Shapes(root, cache_dir=tmp_path / "alone", **WHOLE).splits.train
    monkeypatch.setattr(parallel, "_SECONDS_ALONE", -1)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    parse = Shapes.parse

    def parse_and_sign(self, path):
        parsed = parse(self, path)
        return parsed._replace(facts=parsed.facts | {"process": os.getpid()})

    monkeypatch.setattr(Shapes, "parse", parse_and_sign)
    (tmp_path / "together").mkdir()
    state, data = torch.get_rng_state(), Shapes(root, cache_dir=tmp_path / "together", **WHOLE)
    for own, other in zip(data.splits.train, alone, strict=True):
        assert own.label == other.label
        assert np.array_equal(own.points, other.points)
    assert len({entry.facts["process"] for _, entry in data.index.entries} - {os.getpid()}) == 2
    assert torch.equal(torch.get_rng_state(), state)
    write("class1/37.txt", rows(POINTS) + "1 2\n")
    with pytest.raises(DataError, match=r"^[^\n]*37.txt, line 31: expected 3 values, got 2$"):
        Shapes(root, cache_dir=tmp_path / "together").load()


@pytest.mark.parametrize("name", ["a.labels", "train.txt", "held.json", "b.h5"])
def test_a_mutated_file_is_read_or_refused(write, root, name):
    write("a.txt", rows(POINTS))
    write("a.labels", rows(LABELS))
    write("train.txt", "# scans\na.txt\nb\n")
    write("held.json", '["c/c"]')
    write("c/c.xyz", rows(POINTS + 1, LABELS, header="x y z label"))
    stack(root / "b.h5", [0, 1])
    sound, generator = (root / name).read_bytes(), np.random.default_rng(0)
    loaded = 0
    for _ in range(40):
        damaged = bytearray(sound)
        damaged[generator.integers(len(sound))] = generator.choice(list(b'0a ,"/\n\xff\0'))
        write(name, bytes(damaged))
        with contextlib.suppress(DataError):
            if name == "b.h5":
                loaded += len(read_cloud(root / name).points) == 60
            else:
                data = Scans(root, train="train.txt", test="held.json", exclude="*.h5", **WHOLE)
                loaded += len(data.splits.train[0].label) == 30
    assert loaded > 0
