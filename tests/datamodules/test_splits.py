"""Which samples a split gets: named splits, copies, groups, and classes on both sides."""

import numpy as np
import pytest

from sparselight.datamodules import DataError, Scans, Shapes, Strokes
from sparselight.datamodules.core.targets import LABEL


@pytest.fixture
def root(tmp_path):
    return tmp_path / "data"


def scan(seed, labels=None, count=60):
    """A table of points. `labels` gives their classes from their positions."""
    points = np.random.default_rng(seed).uniform(0, 10, (count, 3)).round(3)
    classes = labels(points) if labels else np.arange(count) % 2
    rows = (f"{x},{y},{z},{c}\n" for (x, y, z), c in zip(points, classes, strict=True))
    return "x,y,z,label\n" + "".join(rows)


def files_in(data, split):
    samples = getattr(data.splits, split)
    items = (
        samples.items if isinstance(data, Scans) else [data.index.items[r] for r in samples.rows]
    )
    return {item.source.path.relative_to(data.path).as_posix() for item in items}


def classes_in(data, split):
    parts = data.targets_in(getattr(data.splits, split))
    return {data.classes[n] for part in parts for n in part[LABEL].as_rows() if n >= 0}


def test_a_named_split_leaves_the_published_test_alone(write, root):
    for area in range(1, 7):
        for room in ("hall", "office"):
            write(f"Area_{area}/{room}.csv", scan([area, len(room)]))
    published = {"published_splits": {"test": "*Area_5/*"}}
    area_5 = {"Area_5/hall.csv", "Area_5/office.csv"}
    for named in ({"val": "Area_6/*"}, {"val": "*office*"}, {"train": "Area_*"}):
        data = Scans(root, **published, **named)
        assert files_in(data, "test") == area_5
        assert not area_5 & (files_in(data, "train") | files_in(data, "val"))
    other_fold = Scans(root, **published, test="Area_3/*")
    assert area_5 <= files_in(other_fold, "train") | files_in(other_fold, "val")
    assert files_in(Scans(root, **published, val="Area_5/*"), "val") == area_5


def test_a_named_split_leaves_the_layouts_test_alone(write, root):
    names = ["train/a.csv", "train/b.csv", "train/c.csv", "test/d.csv", "test/e.csv"]
    for seed, name in enumerate(names):
        write(name, scan(seed))
    data = Scans(root, val="train/a*")
    found = [files_in(data, split) for split in ("train", "val", "test")]
    assert found == [set(names[1:3]), {names[0]}, set(names[3:])]
    assert files_in(Scans(root, test="test/d*"), "train") == set(names[:3])


@pytest.mark.parametrize("named", [{"val": "0.csv"}, {"train": "[123].csv", "val": "0.csv"}])
def test_a_named_split_leaves_the_tables_test_alone(write, root, named):
    for number in range(6):
        write(f"{number}.csv", scan(number))
    rows = (f"{n}.csv,{n},{'test' if n > 3 else 'train'}\n" for n in range(6))
    write("masses.csv", "file,mass,split\n" + "".join(rows))
    data = Shapes(root, table="masses.csv", targets="mass", **named)
    assert files_in(data, "test") == {"4.csv", "5.csv"}
    assert files_in(data, "train") == {"1.csv", "2.csv", "3.csv"}


@pytest.mark.parametrize("kind", [Scans, Shapes])
@pytest.mark.parametrize("options", [{}, {"folds": 3, "fold": 1}], ids=["drawn", "folds"])
def test_copies_stay_on_one_side(write, root, kind, options):
    for number in range(20):
        text, name = scan(number), f"{'ab'[number % 2]}/{number}"
        write(f"{name}.csv", text)
        write(f"{name} (saved again).csv", text.replace("\n", "\r\n") + "\r\n")
    data = kind(root, **options)
    originals = [
        {name.replace(" (saved again)", "") for name in files_in(data, split)}
        for split in ("train", "val", "test")
    ]
    assert all(originals)
    assert sum(map(len, originals)) == len(set.union(*originals)) == 20


def test_a_scan_in_another_order_is_a_copy(write, root, caplog):
    header, *rows = scan(0).splitlines(keepends=True)
    write("test/a.csv", scan(0))
    write("train/b.csv", header + "".join(reversed(rows)))
    write("train/c.csv", scan(1))
    data = Scans(root)
    assert (files_in(data, "train"), files_in(data, "test")) == ({"train/c.csv"}, {"test/a.csv"})
    assert "train/b.csv equals test/a.csv" in caplog.text


def test_scans_of_one_mesh_with_other_features_are_no_copies(write, root):
    header, *rows = scan(0).splitlines()
    for number in range(12):
        write(f"{number}.csv", f"{header},heat\n" + "".join(f"{row},{number}\n" for row in rows))
    data = Scans(root, features=["heat"])
    assert [len(files_in(data, split)) for split in ("train", "val", "test")] == [9, 1, 2]


def sequences(root, count, frames=4):
    for sequence in range(count):
        for name in ("velodyne", "labels"):
            (root / f"sequences/{sequence:02}/{name}").mkdir(parents=True)
        for frame in range(frames):
            points = np.random.default_rng([sequence, frame]).random((20, 4), np.float32)
            points.tofile(root / f"sequences/{sequence:02}/velodyne/{frame:06}.bin")
            labels = np.arange(20, dtype=np.uint32) % 2
            labels.tofile(root / f"sequences/{sequence:02}/labels/{frame:06}.label")


@pytest.mark.parametrize("fold", range(3))
def test_a_sequence_stays_in_one_fold(root, fold):
    sequences(root, 4)
    data = Scans(root, folds=3, fold=fold)
    sides = [{name.split("/")[1] for name in files_in(data, s)} for s in ("train", "val", "test")]
    assert [len(side) for side in sides] == [2, 1, 1]
    assert set.union(*sides) == {"00", "01", "02", "03"}


def test_one_sequence_cannot_validate_itself(root, caplog):
    sequences(root, 1, frames=8)
    assert [len(split) for split in Scans(root).splits[:3]] == [8, 0, 0]
    assert "No val split is drawn" in caplog.text
    assert len(Scans(root, together=None).splits.val)
    with pytest.raises(DataError, match="1 group.* cannot fill 2 folds; see data.together"):
        Scans(root, folds=2, fold=0).load()


def test_a_writer_stays_on_one_side(write, root):
    rows = (
        f"{n},{n % 2},w{n // 2 % 10},{x},{n * x}\n" for n in range(200) for x in (0, 1 + n // 20)
    )
    write("digits.csv", "sample,label,writer,x,y\n" + "".join(rows))
    writers = [{int(row) // 2 % 10 for row in split.rows} for split in Strokes(root).splits[:3]]
    assert [len(own) for own in writers] == [7, 1, 2]
    assert len(set.union(*writers)) == 10


@pytest.mark.parametrize("together", ["patient", "folder", r"p\d+"])
def test_a_key_names_what_belongs_together(write, root, together):
    names = [f"p{n // 4}/{n}.csv" for n in range(40)]
    for number, name in enumerate(names):
        write(name, scan(number, count=5))
    rows = (f"{name},{n},P{n // 4}\n" for n, name in enumerate(names))
    write("t.csv", "file,age,patient\n" + "".join(rows))
    data = Shapes(root, table="t.csv", targets="age", together=together)
    sides = [{name.split("/")[0] for name in files_in(data, s)} for s in ("train", "val", "test")]
    assert [len(side) for side in sides] == [7, 1, 2]
    assert len(set.union(*sides)) == 10
    with pytest.raises(DataError, match="neither auto, folder, nor a column"):
        Shapes(root, table="t.csv", targets="age", together="pateint").load()


@pytest.mark.parametrize(
    "is_rare",
    [lambda p: p[:, 0] < 3, lambda p: np.hypot(p[:, 0] - 5, p[:, 1] - 5) < 1.5],
    ids=["at the low end", "in the middle"],
)
def test_the_strip_that_validates_has_every_class(write, root, is_rare):
    write("a.csv", scan(0, lambda points: np.where(is_rare(points), 2, points[:, 2] > 5), 2000))
    data = Scans(root, val_fraction=0.15)
    assert classes_in(data, "train") == classes_in(data, "val") == {"0", "1", "2"}
    train, val = (
        {tuple(point) for part in samples.whole() for point in part.points}
        for samples in data.splits[:2]
    )
    assert (len(train | val), len(train & val)) == (2000, 0)
    assert len(val) == pytest.approx(300, abs=2)
    assert {tuple(point) for crop in data.splits.train for point in crop.points} <= train


@pytest.mark.parametrize("seed", range(4))
def test_drawn_scans_cover_every_class_and_training_keeps_the_rarest(write, root, seed):
    for number in range(20):
        third = 3 if number == 19 else 2 if number < 3 else 1
        write(f"{number}.csv", scan(number, lambda p, c=third: np.resize([0, 1, c], len(p))))
    data = Scans(root, split_seed=seed)
    assert classes_in(data, "train") == {"0", "1", "2", "3"}
    assert classes_in(data, "val") == classes_in(data, "test") == {"0", "1", "2"}


def test_code_0_of_a_las_file_is_no_label(root):
    import laspy

    las = laspy.create(point_format=1)
    las.x, las.y, las.z = np.random.default_rng(0).uniform(0, 9, (3, 90))
    las.classification = np.resize([0, 2, 6], 90)
    root.mkdir()
    las.write(root / "a.las")
    data = Scans(root, val_fraction=0)
    assert data.classes == ["2", "6"]
    assert data.splits.train[0].label.tolist() == [-1, 0, 1] * 30
    assert Scans(root, label_map={"rest": 0, "ground": 2}).classes == ["rest", "ground"]


def test_a_label_map_without_braces_is_explained(root):
    with pytest.raises(DataError, match="data.label_map gives each class its values in braces"):
        Scans(root, label_map="ground:2")
