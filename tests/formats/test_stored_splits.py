"""Models with a record of their splits must know their samples by content in every later release."""

import shutil
from pathlib import Path

import laspy
import pytest
from PIL import Image

from run_files import metrics_of
from sparselight.cli import main

STORED = Path(__file__).parent / "splits-v1"


def save_anew(path):
    """With another name and other bytes, so that only its content can tell it."""
    new = path.with_stem(f"new_{path.stem}")
    if path.suffix == ".laz":
        laspy.read(path).write(new.with_suffix(".las"))
    elif path.suffix == ".png":
        with Image.open(path) as image:
            image.save(new.with_suffix(".bmp"))
    else:
        new.write_text(path.read_text() + "\n")
    path.unlink()


@pytest.mark.parametrize(
    ("kind", "folder", "loss"),
    [
        ("strokes", "strokes", 0.6986),
        ("shapes", "shapes", 0.696),
        ("images", "images", 0.7521),
        ("scans", "../scans-v1/tiles", 1.7760),
    ],
)
def test_a_model_finds_its_test_split_in_files_that_were_saved_anew(
    tmp_path, monkeypatch, capsys, kind, folder, loss
):
    monkeypatch.chdir(tmp_path)
    for path in list(Path(shutil.copytree(STORED / folder, "data")).rglob("*.*")):
        save_anew(path)
    words = [f"model={STORED}/{kind}.safetensors", "data.path=data", "output=scored"]
    assert main(["evaluate", *words, "device=cpu"]) == 0
    assert "Scored the test split: 2 sample(s)" in capsys.readouterr().out
    assert metrics_of("scored")["test/loss"] == pytest.approx(loss, abs=2e-4)
