"""What `predict` and `inspect` do about the names of their outputs."""

import os
import subprocess
import sys
from pathlib import Path

import laspy
import numpy as np
import pytest
from deliveries import MODEL, as_table, predict, tile

from las_files import saved
from sparselight import Predictor
from sparselight.cli import main
from sparselight.prediction.scans import writer

DIGITS = f"model={Path(__file__).parents[1]}/formats/v1/model.safetensors"


def mine(name):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text("mine")


def everything():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.fixture
def no_work(monkeypatch):
    monkeypatch.setattr(Predictor, "_run", lambda *_: pytest.fail("the network ran"))


@pytest.fixture
def scans():
    saved(tile(), Path("in/a.las"))
    as_table(tile(seed=1), "in/b.csv")


@pytest.mark.usefixtures("scans", "no_work")
@pytest.mark.parametrize(
    ("taken", "words"),
    [
        ("out/b.csv", "input=in output=out"),
        ("out/b.csv.prj", "input=in output=out"),
        ("out/a.las.csv", "input=in output=out"),
        ("checked.laz", "input=in/a.las output=checked.laz"),
        ("all.png", "input=in output=out picture=all.png"),
        ("each/b.csv.png", "input=in output=out picture=each"),
    ],
)
def test_an_existing_output_is_refused_before_any_work(fails, taken, words):
    mine(taken)
    before = everything()
    line = fails("predict", MODEL, *words.split())
    assert f"{taken} exists" in line
    assert "overwrite=true" in line
    assert everything() == before


def test_a_table_is_replaced_only_on_request(fails):
    source = "input=a.csv"
    Path("a.csv").write_text("stroke,x,y\n0,0,0\n0,5,9\n")
    mine("labels.csv")
    assert "labels.csv exists" in fails("predict", DIGITS, source, "output=labels.csv")
    predict(source, "output=labels.csv", "skip_existing=true", model=DIGITS)
    assert Path("labels.csv").read_text() == "mine"
    predict(source, "output=labels.csv", "overwrite=true", model=DIGITS)
    assert Path("labels.csv").read_text().startswith("file,sample,label")


@pytest.mark.usefixtures("scans")
def test_scans_and_pictures_are_skipped_or_overwritten(fails):
    mine("out/b.csv"), mine("all.png")
    predict("input=in", "output=out", "picture=all.png", "skip_existing=true")
    assert Path("out/b.csv").read_text() == Path("all.png").read_text() == "mine"
    assert len(laspy.read("out/a.las").prediction) == 1600
    predict("input=in", "output=out", "overwrite=true")
    assert Path("out/b.csv").read_text().startswith("x,y,z")


@pytest.mark.usefixtures("scans", "no_work")
@pytest.mark.parametrize("option", ["overwrite=true", "skip_existing=true"])
@pytest.mark.parametrize(
    "words",
    [
        "input=in output=in",
        "input=in output=linked",
        "input=in/a.las output=in/table.csv data.table=table.csv",
    ],
)
def test_no_option_replaces_an_input(fails, words, option):
    os.symlink("in", "linked")
    if "table" in words:
        mine("in/table.csv")
    assert "would replace an input" in fails("predict", MODEL, *words.split(), option)


@pytest.mark.parametrize("option", ["overwrite=false", "overwrite=true", "skip_existing=true"])
def test_two_commands_at_once_leave_one_whole_file(monkeypatch, fails, option):
    scan, write = tile(), writer.write_pieces
    words = [f"input={saved(scan, Path('a.las'))}", "output=out"]

    def interrupted(file, *arguments):
        write(file, *arguments)
        file.flush()
        monkeypatch.setattr(writer, "write_pieces", write)
        predict(*words, "field=user_data")

    monkeypatch.setattr(writer, "write_pieces", interrupted)
    if option == "overwrite=false":
        assert "out/a.las exists" in fails("predict", MODEL, *words)
    else:
        predict(*words, option)
    result = laspy.read("out/a.las")
    assert os.listdir("out") == ["a.las"]
    assert np.array_equal(result.xyz, scan.xyz)
    assert result.user_data.all() == (option != "overwrite=true")


def test_long_names_are_written_even_if_they_must_grow():
    names = ["a" * 246 + ".las", *("é" * 124 + f"{n}..txt" for n in (1, 2))]
    saved(tile(), Path("in", names[0]))
    for name in names[1:]:
        as_table(tile(), f"in/{name}")
    predict("input=in", "output=out")
    assert sorted(Path(name).suffix for name in os.listdir("out")) == [".las", ".ply", ".ply"]
    assert Path("out", names[0]).exists()
    predict(f"input=in/{names[1]}", "output=again", "picture=each")
    assert [Path(name).suffix for name in os.listdir("each")] == [".png"]


@pytest.mark.usefixtures("scans")
def test_a_name_with_another_extension_is_no_folder(fails):
    assert "not as .tif" in fails("predict", MODEL, "input=in/a.las", "output=dtm.tif")
    assert "not as .gpkg" in fails("predict", MODEL, "input=in", "output=all.gpkg")
    assert os.listdir() == ["in"]
    for folder in ("tiles.v2/", "run_0.5"):
        predict("input=in/a.las", f"output={folder}")
        assert os.listdir(folder) == ["a.las"]


@pytest.mark.usefixtures("scans")
def test_an_unforeseen_error_costs_only_its_file(fails, monkeypatch):
    monkeypatch.setattr(writer, "write_pieces", os.getcwdb)  # which takes no arguments
    assert "1 of 2 files failed" in fails("predict", MODEL, "input=in", "output=out")
    assert os.listdir("out") == ["b.csv"]


@pytest.mark.usefixtures("scans")
def test_inspect_replaces_its_picture_only_on_request(fails):
    mine("seen.png")
    assert "seen.png exists" in fails("inspect", "in/a.las", "picture=seen.png")
    assert Path("seen.png").read_text() == "mine"
    assert main(["inspect", "in/a.las", "picture=seen.png", "overwrite=true"]) == 0
    assert Path("seen.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
def test_ranks_refuse_together_and_count_together():
    lake = tile(seed=1)
    lake.classification[:] = 9
    saved(tile(), Path("in/a.las")), saved(lake, Path("in/b.las")), mine("out/b.las")
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    command += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    command += ["-m", "sparselight", "predict", MODEL, "input=in", "output=out"]
    refused = subprocess.run(command, capture_output=True, text=True, timeout=200)
    assert "out/b.las exists" in refused.stderr
    assert os.listdir("out") == ["b.las"]
    command += ["field=classification", "overwrite=true"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=200, check=True)
    assert done.stdout.count("of 3,200 points") == 1
    assert set(laspy.read("out/b.las").classification) == {9}


def test_inputs_that_a_shell_spelled_out_are_all_written():
    for seed, name in enumerate("ab"):
        saved(tile(seed=seed), Path(f"braces/{name}.las"))
    predict("input=braces/a.las", "input=braces/b.las", "output=both/")
    assert sorted(path.name for path in Path("both").iterdir()) == ["a.las", "b.las"]
