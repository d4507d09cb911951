"""What `export` does to a file that exists, and the number of a graph's rows."""

from pathlib import Path

import numpy as np
import pytest
import torch

import sparselight as sl
from exporting import TOLERANCE, random_sites, standard_session
from helpers import assert_close
from sparselight.cli import main

RUN = Path(__file__).parents[1] / "formats/v1"
MODEL, CHECKPOINT = f"model={RUN}/model.safetensors", f"checkpoint={RUN}/checkpoints/last.ckpt"


@pytest.mark.parametrize(
    ("source", "output", "name"),
    [
        (CHECKPOINT, "labels.csv", "labels.csv"),
        (CHECKPOINT, "", "model.safetensors"),
        (CHECKPOINT, "model.onnx", "model.onnx"),
        (MODEL, "model.onnx", "model.onnx"),
        (MODEL, "model.pt2", "model.pt2"),
    ],
    ids=["model file", "folder", "checkpoint to onnx", "onnx", "program"],
)
def test_the_command_refuses_an_existing_output(source, output, name, tmp_path, capsys):
    (tmp_path / name).write_text("mine")
    with pytest.raises(SystemExit):
        main(["export", source, f"output={tmp_path / output}"])
    assert "overwrite=true" in capsys.readouterr().err
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_the_command_overwrites_when_asked(tmp_path):
    path = tmp_path / "model.safetensors"
    path.write_text("mine")
    assert main(["export", CHECKPOINT, f"output={path}", "overwrite=true"]) == 0
    assert sl.load_model(path).classes == list("0123456789")


@pytest.mark.parametrize("name", ["export_onnx", "export_program"])
def test_the_functions_refuse_before_they_read_the_model(name, tmp_path):
    (tmp_path / "graph").write_text("mine")
    with pytest.raises(ValueError, match="graph exists"):
        getattr(sl, name)(tmp_path / "absent.safetensors", tmp_path / "graph")


def test_a_graph_gives_rows_for_empty_samples_at_the_end(tmp_path):
    network = sl.build_network(["global_avg_pool", {"linear": 2}], in_channels=3, dim=1)
    sl.export_onnx(network, tmp_path / "model.onnx")
    session = standard_session(tmp_path / "model.onnx")
    for sites, batch_size in [(9, None), (9, 2), (9, 4), (0, 2)]:
        coords, features = random_sites(sites, 1)
        feed = {"coords": coords.numpy(), "features": features.numpy()}
        feed |= {} if batch_size is None else {"batch_size": np.array(batch_size)}
        expected = network(sl.SparseTensor(features, coords, batch_size=batch_size))
        assert_close(torch.from_numpy(session.run(None, feed)[0]), expected, TOLERANCE)
    coords, features = random_sites(9, 1)
    feed = {"coords": coords.numpy(), "features": features.numpy(), "batch_size": np.array(1)}
    with pytest.raises(Exception, match="below any batch_size"):
        session.run(None, feed)
