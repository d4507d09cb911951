"""`sparselight inspect`: what it says of a folder, and that its command trains."""

import re
import shlex
from pathlib import Path

import numpy as np
import pytest
from matplotlib.axes import Axes
from PIL import Image

from sparselight.cli import main

pytestmark = pytest.mark.slow


def write(name, content):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)


def floor(side, step, label="label", level=0):
    """A grid of points, of which the first row is a wall."""
    cells = [(x, y) for x in range(side) for y in range(side)]
    rows = (
        f"{x * step},{y * step},{level},{y or 'nan'},{'floor' if x else 'wall'}\n" for x, y in cells
    )
    return f"x,y,z,heat,{label}\n" + "".join(rows)


@pytest.fixture
def inspect(capsys):
    def run(*words):
        assert main(["inspect", *words]) == 0
        return capsys.readouterr().out

    return run


def row(report, first):
    return next(line.split() for line in report.splitlines() if line.split()[:1] == [first])


def command_in(report):
    return shlex.split(report.partition("To train:\n")[2].splitlines()[0])


def test_the_report_on_scans(inspect):
    for level, name in enumerate(("train/a", "train/b", "val/c", "test/d")):
        write(f"data/{name}.csv", floor(20, 0.25, level=level))
    write("data/photo.jpg", "")
    report = inspect("data", "picture=seen.png")
    assert "read as data=scans\nFiles: 4 .csv" in report
    assert row(report, "x") == ["x", "float64", "0", "4.75", "0", "4"]
    assert row(report, "heat") == ["heat", "float64", "1", "19", "80", "4"]
    assert row(report, "train") == ["train", "train/a.csv", "2", "2", "800"]
    assert row(report, "wall") == ["wall", "40", "20", "20", "5.0%"]
    density = float(re.search(r"has 400 points, at ([\d.]+) to a square unit", report)[1])
    assert density == pytest.approx(400 / 4.75**2, rel=1e-3)
    assert "In voxels of 0.5 it has 100 sites" in report
    assert "Passed over 1 file(s) of other kinds, such as data/photo.jpg" in report
    assert "the labels are the field label" in report
    colours = {colour[:3] for _, colour in Image.open("seen.png").getcolors(10**6)}
    assert {(31, 119, 180), (255, 127, 14)} <= colours  # of the two classes


def images(folder):
    for n in range(6):
        write(f"{folder}/class{n % 2}/{n}.pgm", b"P5 8 8 255 " + bytes([0] * 60 + [255] * 4))


def strokes(folder):
    rows = "".join(f"{n},{i},{i * n},{'ab'[n % 2]}\n" for n in range(6) for i in range(3))
    write(f"{folder}/pen.csv", f"sample,x,y,label\n{rows}")


def shapes(folder):
    for n in range(6):
        write(f"{folder}/class{n % 2}/{n}.xyz", "0 0 0\n1 0 0.5\n0 1 2\n")


def grids(folder):
    Path(folder).mkdir()
    np.savez(f"{folder}/a.npz", x=np.ones((6, 4, 4, 4)), y=np.arange(6) % 2)


def many_in_one(folder):
    rows = "".join(f"{n},{i},{i * n},{i},{n % 2}\n" for n in range(6) for i in range(3))
    write(f"{folder}/a.csv", f"sample,x,y,z,label\n{rows}")


def scans(folder):
    write(f"{folder}/a.csv", floor(12, 0.01))


@pytest.mark.parametrize(
    ("build", "kind"),
    [(images, "images"), (strokes, "strokes"), (scans, "scans")]
    + [(build, "shapes") for build in (shapes, grids, many_in_one)],
)
def test_the_command_that_it_gives_trains(inspect, train, build, kind):
    folder = "Ana's data, ${oc.env:HOME} [2]"
    build(folder)
    report = inspect(folder, "picture=seen.png")
    words = command_in(report)
    assert words[:3] == ["sparselight", "train", f"data={kind}"]
    assert ("data.encoder.voxel_size=0.02" in words) == (kind == "scans")
    small = "network.widths=[4,8]"
    assert np.isfinite(train(*words[2:], small, "trainer.max_epochs=1", tiny=False)[1]["seconds"])
    assert Image.open("seen.png").size[0] > 500


def test_a_users_settings_go_into_the_command(inspect):
    write("data/a.txt", "0.5 0.5 0 3.5\n1.5 1 0.5 4.5\n2.5 0 1 5\n" * 4)
    settings = ["data.columns=[x,y,z,depth]", "data.targets=[depth]", "data.encoder.voxel_size=1"]
    report = inspect("data", *settings, "data.val_fraction=0")
    assert row(report, "depth")[:4] == ["depth", "float64", "3.5", "5"]
    assert {*settings, "task=regression", "network=unet"} <= set(command_in(report))


def test_data_that_cannot_train_is_still_described(inspect):
    write("data/a.csv", floor(5, 1, label="material\x1b[2J"))
    report = inspect("data/a.csv", "picture=seen.png")
    assert row(report, "material\\x1b")[-2:] == ["floor,", "wall"]
    assert "It cannot train yet: data/a.csv: it has no label field" in report
    assert "\x1b" not in report
    assert Path("seen.png").exists()


def test_the_picture_names_each_sample_of_a_file(inspect, monkeypatch):
    titles = []
    monkeypatch.setattr(Axes, "set_title", lambda _, title, **__: titles.append(title))
    rows = (f"{name},{n},{n % 2},1,{name[0]}\n" for name in ("ant", "bee") for n in range(3))
    write("data/all.csv", "sample,x,y,z,label\n" + "".join(rows))
    fractions = ["data.val_fraction=0", "data.test_fraction=0"]
    inspect("data", "data=shapes", "data.group=sample", *fractions, "picture=seen.png")
    assert titles == ["all.csv: ant\na", "all.csv: bee\nb"]


def test_mistakes(fails):
    images("data")
    write("other/a.fbx", "")
    write("broken/a.ply", "ply\n")
    write("data/class0/own.png", "")
    assert "absent does not exist" in fails("inspect", "absent")
    assert "path=PATH is needed" in fails("inspect")
    assert "assimp export" in fails("inspect", "other")
    assert "broken/a.ply" in fails("inspect", "broken")
    assert "reads no folder" in fails("inspect", "data", "data=datasets")
    assert "unknown key" in fails("inspect", "data", "data.lable=class")
    assert "expected a .png" in fails("inspect", "data", "picture=a.txt")
    assert "would replace a file" in fails("inspect", "data", "picture=data/class0/own.png")


def test_a_pen_table_with_a_mistake_is_not_taken_for_a_scan(fails):
    write("data/pen.csv", "sample,stroke,x,y,label\n0,0,0,0,a\n0,0,1,1,b\n1,0,0,1,b\n1,0,2,1,b\n")
    assert "pen.csv, line 3" in fails("inspect", "data")
