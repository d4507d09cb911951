"""What `predict` writes for LAS files, and what it refuses before the network runs."""

import sys

import laspy
import numpy as np
import pytest

from las_files import (
    COUNT,
    UCHAR,
    compressed,
    copc,
    descriptor,
    extra_bytes,
    las,
    rows_of,
    unzipped,
)
from sparselight import Predictor
from sparselight.cli import main
from sparselight.datamodules import DataError
from sparselight.prediction.files import predict_files
from sparselight.utils.errors import ConfigError
from sparselight.utils.files import WriteError


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("las")
    rows = rows_of()
    rows[::2, 16], rows[1::2, 16] = 2, 6
    (folder / "a.las").write_bytes(las(rows))
    words = ["data=scans", f"data.path={folder}/a.las", "data.val_fraction=0", "task=segmentation"]
    words += [
        "network=unet",
        "network.widths=[4,4]",
        "trainer.max_epochs=1",
        "~callbacks.scan_views",
    ]
    assert main(["train", *words, "trainer.accelerator=cpu", f"hydra.run.dir={folder}/run"]) == 0
    return folder / "run" / "model.safetensors"


@pytest.fixture
def refuses(model, monkeypatch):
    """Checks that predicting ends with an error before the network has run."""

    def check(files, output, words, error=ConfigError):
        predictor = Predictor(model, "cpu")
        monkeypatch.setattr(predictor, "_run", lambda *_: pytest.fail("the network ran"))
        with pytest.raises(error, match=words):
            predict_files(predictor, files, output)

    return check


def test_predict_writes_each_scan_under_a_true_name(model, write, tmp_path):
    rows = rows_of()
    rows[:4, 15] = 4
    folder = write("a.las", las(rows)).parent
    write("a.copc.laz", copc())
    write("b.copc.laz", copc())
    write("b.laz", compressed(las()))
    write("named.las", las())
    write("named.labels", "tree\n" * COUNT)
    output = tmp_path / "out"
    assert main(["predict", f"model={model}", f"input={folder}", f"output={output}"]) == 0
    names = sorted(path.name for path in output.iterdir())
    assert names == ["a.las", "a.laz", "b.laz", "b_copc.laz", "named.las.csv"]
    assert np.array_equal(unzipped(output / "a.las")[:, :30], rows)
    assert (laspy.read(output / "a.las").prediction == -1).tolist() == [True] * 4 + [False] * 8


def test_what_cannot_be_written_is_refused_before_the_work(refuses, write, tmp_path, monkeypatch):
    good, output = write("good.las", las()), tmp_path / "out"
    descriptors = [descriptor(b"f%d" % number, UCHAR) for number in range(340)]
    rows = rows_of(6, np.zeros((COUNT, 340), "u1"))
    full = write("full.las", las(rows, vlrs=[extra_bytes(*descriptors)]))
    refuses([full], output, "341 extra fields at most, got 342")
    refuses([write("cut.las", las()[:-1])], output, "room for 11", DataError)
    refuses([write("a.csv", "x,y,z\n0,0,0\n1,nan,1\n")], output / "a.las", "non-finite")
    refuses([write("b.csv", "x,y,z,kind\n0,0,0,oak\n")], output / "a.las", "text field", DataError)
    refuses([good], good / "a.las", "not a folder", WriteError)
    monkeypatch.setitem(sys.modules, "laszip", None)
    refuses([write("waves.las", las(None, 4, 3))], output / "a.laz", "needs laszip", DataError)
    assert not output.exists()


def test_a_file_of_a_scans_folder_is_not_replaced(refuses, write):
    part = write("scan/a.las", las())
    refuses([part.parent], part, "would replace an input")
