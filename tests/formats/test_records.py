"""A folder's record of its own files, in each format version."""

import json
import shutil
from pathlib import Path

import pytest

from sparselight.cli import main

HERE = Path(__file__).parent
AGAIN = ["train", "run/config.yaml", f"data.path={HERE}/folders-v1/scans", "hydra.run.dir=run"]


@pytest.fixture(params=sorted(HERE.glob("records-v*")), ids=lambda path: path.name)
def record(request, tmp_path, monkeypatch):
    """It names the stored run's files, but for its events."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PL_GLOBAL_SEED", "0")
    shutil.copytree(HERE / "folders-v1/run", "run")
    return Path(shutil.copytree(request.param, "run/.sparselight"), "run.json")


def test_the_files_that_it_names_are_the_runs(record):
    named = set(json.loads(record.read_text())["files"])
    assert main(AGAIN) == 0
    earlier = Path("run/earlier-1")
    assert {str(p.relative_to(earlier)) for p in earlier.rglob("*") if p.is_file()} == named


def test_a_newer_record_is_refused(record, capsys):
    record.write_text(json.dumps(json.loads(record.read_text()) | {"format_version": 99}))
    with pytest.raises(SystemExit, match="2"):
        main(AGAIN)
    assert "needs a newer sparselight" in capsys.readouterr().err


def test_a_record_cannot_name_a_file_outside_its_folder(record):
    Path("notes.txt").write_text("mine")
    content = json.loads(record.read_text())
    content["files"]["../notes.txt"] = None
    record.write_text(json.dumps(content))
    assert main(AGAIN) == 0
    assert Path("notes.txt").read_text() == "mine"
