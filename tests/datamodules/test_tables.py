"""Targets, classes and splits from a table; many samples in one table; text as a feature."""

import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import sparselight as sl
from sparselight.datamodules import (
    Cloud,
    DataError,
    FileData,
    Images,
    Sample,
    Scans,
    Shapes,
    Strokes,
    VoxelEncoder,
    read_cloud,
)
from sparselight.datamodules.core.registries import KINDS
from sparselight.datamodules.formats import point_files

POINTS = "x,y,z\n0,0,0\n1,2,3\n"
ATOMS = "sample,element,x,y,z,charge\nb,C,0,0,0,1\n007,H,0,0,0,\nb,H,1,0,0,3\n9,S,0,0,0,NA\n"


@pytest.fixture
def load(tmp_path):
    def make(kind=Shapes, **options):
        whole = {"val_fraction": 0, "test_fraction": 0, "cache_dir": tmp_path / "cache"}
        return kind(tmp_path / "data", **whole | options)

    return make


def values(samples, name):
    return [float(sample.targets[name].as_rows()[0, 0]) for sample in samples]


TABLES = {
    "plain": "file,mass,split\na.csv,1.5,train\nsub/b.csv,,train\nc.csv,-2,test\n",
    "stems in another order": "id,split,mass\nc,Test,-2\nb,train,NA\na,training,1.5\n",
    "a spreadsheet": "\ufeffMy masses;;\r\nFile name;Mass (kg);Split\r\nA.CSV;1,5;train\r\n;;\r\nsub\\b.csv;#N/A;train\r\nc.csv;-2;test\r\n",
    "gaps at the ends": "name\tsplit\tmass\n./a.csv\t\t1.5\nb.csv\nc.csv\ttest\t-2\n",
    "notes over lines": 'file,note,mass,split\na.csv,"bent,\nand 5"" long",1.5,train\nb.csv,5" nail,,train\nc.csv,,-2,test\n',
    "longer paths": "path,mass,split\n/old/data/a.csv,1.5,train\n/old/data/sub/b.csv,nan,train\n/old/data/c.csv,-2,test\n",
    "a data frame's index": ",file,mass,split\n0,a.csv,1.5,train\n1,b.csv,,train\n2,c.csv,-2.0,test\n",
}


@pytest.mark.parametrize("table", TABLES.values(), ids=TABLES)
def test_a_table_keyed_by_file(write, load, table):
    for n, name in enumerate(["a.csv", "sub/b.csv", "c.csv"]):
        write(name, f"{POINTS}{n},0,1\n")
    write("masses.csv", table)
    train, val, test, classes = load(table="masses.csv", targets="mass").splits
    np.testing.assert_equal(values(train, "mass"), [1.5, np.nan])
    assert (len(val), values(test, "mass"), classes) == (0, [-2], [])


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("file,mass\nx/a.csv,1\nx/a.csv,2\n", "line 3: x/a.csv has other values in line 2"),
        ("file,mass\na,1\n", "line 2: this row fits both x/a.csv and y/a.csv"),
        ("file,mass\nz,1\n", "its column file names no sample"),
        ("file,mas\nx/a.csv,1\n", "unknown column 'mass'; did you mean 'mas'"),
        ("file,mass\nx/a.csv,heavy\n", "line 2: expected a plain number in column 2"),
        ("file,mass,split\nx/a.csv,1,tset\n", "line 2: expected the split"),
        ("file,mass\n,1\n", "line 2: it does not name its file"),
        ('file,mass\n"x/a.csv,1\ny/a.csv,2\nz,3', "line 2: a quote is opened"),
        ("file,mass\n", "expected a header and rows"),
    ],
)
def test_an_ambiguous_table_names_its_line(write, load, table, message):
    write("x/a.csv", POINTS), write("y/a.csv", POINTS), write("t.csv", table)
    with pytest.raises(DataError, match=message):
        _ = load(table="t.csv", targets="mass").splits


def test_what_does_not_match_is_counted(write, load, caplog):
    write("a.csv", POINTS), write("b.csv", POINTS), write("t.csv", "file,mass\na,1\ngone,2\n")
    assert values(load(table="t.csv", targets="mass").splits.train, "mass") == [1]
    assert "Passed over 1 sample(s) with no row" in caplog.text
    assert "1 row(s) of" in caplog.text


def test_classes_of_images_and_targets_of_drawings(write, load, tmp_path):
    write("t.csv", "image,label,age\na.png,dog,3\nb.png,,4\nc.png,cat,5\n")
    for name in "abc":
        Image.new("L", (4, 4), 99).save(tmp_path / "data" / f"{name}.png")
    data = load(Images, table="t.csv")
    assert (data.classes, next(iter(data.scoring_loader(data.splits.train))).targets.tolist()) == (
        ["cat", "dog"],
        [1, -1, 0],
    )
    data = load(Images, table="t.csv", targets="age")
    assert next(iter(data.scoring_loader(data.splits.train))).targets["age"].values.tolist() == [
        [3],
        [4],
        [5],
    ]

    (
        write("pen.txt", "sample,x,y\nq,0,0\nq,1,1\np,0,0\np,1,2\n"),
        write("t.csv", "sample,age\np,7\nq,8\n"),
    )
    assert values(load(Strokes, table="t.csv", targets="age").splits.train, "age") == [8, 7]


def test_a_file_column_tells_apart_samples_of_one_name(write, load):
    write("a.csv", ATOMS), write("b.csv", ATOMS)
    write("t.csv", "file,sample,gap\na.csv,b,1\nb.csv,b,2\nb.csv,9,3\n")
    assert values(load(group="sample", table="t.csv", targets="gap").splits.train, "gap") == [
        1,
        2,
        3,
    ]


def test_many_samples_in_a_table_with_a_text_feature(write, load):
    (
        write("atoms.csv", ATOMS),
        write("t.csv", "sample,split,gap\n7,train,2\nb,train,1\n9.0,test,3\n"),
    )
    data = load(group="sample", features=["element", "x"], table="t.csv", targets=["gap"])
    first, second = data.splits.train
    assert values([first, second], "gap") == [1, 2]
    x = (np.array([0, 1]) - 1 / 3) / np.std([0, 1, 0])
    np.testing.assert_allclose(first.features, np.column_stack([np.eye(2), x]))
    assert data.splits.test[0].features[0, :2].tolist() == [0, 0]
    assert data.encoding()["settings"]["categories"] == {"element": ["C", "H"]}


def test_a_samples_answers_may_stand_in_its_own_rows(write, load):
    write(
        "a.csv", "id,x,y,label,split,gap\n1,0,0,cat,train,5\n1,1,1,cat,train,\n2,0,0,dog,test,6\n"
    )
    data = load(group="id")
    assert (data.splits.train[0].label, data.splits.test[0].label) == (0, 1)
    assert values(load(group="id", targets="gap").splits.train, "gap") == [5]
    with pytest.raises(DataError, match="the x of sample 1 is both 0.0 and 1.0; .* data=scans"):
        _ = load(group="id", targets="x").splits


def test_targets_at_points_may_have_gaps(write, load):
    write("atoms.csv", ATOMS)
    train = load(Scans, group="sample", targets="charge").splits.train
    charges = [train[row].targets["charge"].values[:, 0].tolist() for row in range(3)]
    np.testing.assert_equal(charges, [[1, 3], [np.nan], [np.nan]])


def test_numbers_with_a_gap_do_not_become_categories_unless_asked(write, load):
    write("a/atoms.csv", "x,y,z,code\n0,0,0,6\n1,0,0,\n2,0,0,8\n")
    with pytest.raises(DataError, match="empty cells among its numbers"):
        _ = load(features="code").splits
    asked = load(features="code", categories={"code": None}).splits.train[0]
    assert asked.features.tolist() == [[1, 0], [0, 0], [0, 1]]


def test_an_edited_table_is_other_data(write, load):
    write("a.csv", POINTS), write("t.csv", "file,mass\na,1\n")
    before = load(table="t.csv", targets="mass").content_digest()
    write("t.csv", "file,mass\na,2\n")
    assert load(table="t.csv", targets="mass").content_digest() != before


def test_folds_of_files_share_their_test_split(write, load):
    for number in range(12):
        write(f"{number % 2}/{number}.csv", f"x,y,z\n0,0,0\n{number + 1},0,0\n")
    folds = [load(folds=3, fold=fold, test_fraction=0.25).splits for fold in range(3)]
    vals, tests = ([[int(s.points[1, 0]) for s in f[part]] for f in folds] for part in (1, 2))
    assert tests[0] == tests[1] == tests[2]
    assert sorted(sum(vals, tests[0])) == list(range(1, 13))


def test_balanced_crops_find_the_rare_class(write, load):
    write("a.csv", "x,y,label\n" + "".join(f"{9 * n},0,{int(n == 7)}\n" for n in range(100)))
    data = load(Scans, crop_size=1, crops_per_scan=200, batch_size=200, balance=True)
    (batch,) = data.train_dataloader()
    assert batch.targets.float().mean() == pytest.approx(0.5, abs=0.12)


def test_a_users_format_is_read_and_written(write, load, tmp_path, monkeypatch):
    monkeypatch.setattr(point_files.READERS, "entries", dict(point_files.READERS.entries))
    monkeypatch.setattr(point_files, "WRITERS", dict(point_files.WRITERS))

    def save(file, cloud):
        np.savetxt(file, np.column_stack([cloud.points, *cloud.fields.values()]))

    @sl.register_format(".rows", write=save)
    def read(path):
        rows = np.loadtxt(path)
        return Cloud(rows[:, :2], {"label": rows[:, -1]})

    source = write("a.ROWS", "0 0 5\n1 1 6\n")
    assert load(Scans).classes == ["5", "6"]
    point_files.write_with_fields(
        tmp_path / "b.rows", source, read(source), {"new": np.array([7, 8])}
    )
    assert read_cloud(tmp_path / "b.rows").fields["label"].tolist() == [7, 8]
    with pytest.raises(ValueError, match="already registered"):
        sl.register_format(".ply")(read)


def test_a_users_kind_is_parsed_again_when_its_arguments_or_its_code_change(
    write, load, tmp_path, monkeypatch
):
    monkeypatch.setattr(KINDS, "entries", dict(KINDS.entries))
    code = tmp_path / "code.py"
    code.write_text("1")
    monkeypatch.setitem(sys.modules, "mine", type(sys)("mine"))
    sys.modules["mine"].__file__, reads = str(code), []

    @sl.register_data("lengths")
    class Lengths(FileData):
        __module__ = "mine"
        suffixes = (".len",)

        def __init__(self, path, scale=1, **options):
            super().__init__(path, encoder=VoxelEncoder(), **options)
            self.scale = scale

        def read(self, path):
            reads.append(self.scale)
            yield Sample(np.eye(2) * self.scale, Path(path).read_text())

    write("a.len", "long")
    assert load(Lengths).classes == load(Lengths).classes == ["long"]
    assert load(Lengths, scale=2).splits.train[0].points.max() == 2
    code.write_text("2")
    assert load(Lengths, scale=2).encoding()["settings"]["scale"] == 2
    assert load(Lengths, scale=2).classes
    assert reads == [1, 2, 2]


def test_ignored_labels_are_listed_by_their_value(write, load, caplog):
    write("a.csv", "x,y,z,label\n0,0,0,17\n1,0,0,2\n2,0,0,9\n")
    assert load(Scans, label_map={"ground": 2}).classes == ["ground"]
    assert "labels are ignored: 9, 17" in caplog.text


def test_a_table_that_is_taken_for_data_points_to_its_setting(write, load):
    write("a.xyz", POINTS)
    write("masses.csv", "file,mass\na.xyz,4.5\n")
    with pytest.raises(DataError, match=r"masses\.csv, line 1: .* name it with data\.table"):
        load().splits  # noqa: B018
