"""`torch.export`, called by a user and by `export_program`."""

import json
import zipfile
from pathlib import Path

import pytest
import torch

import sparselight as sl
from exporting import TOLERANCE, hard_inputs, packaged, random_sites, rows_of, standard_session
from helpers import assert_close, run_python
from sparselight.cli import main

ROOT = Path(__file__).parents[2]


class FromSites(torch.nn.Module):
    def __init__(self, network):
        super().__init__()
        self.network = network

    def forward(self, coords, features):
        return rows_of(self.network, coords, features)


def recorded(network):
    sites = {0: torch.export.Dim("sites")}
    return torch.export.export(FromSites(network), random_sites(20, 3), dynamic_shapes=(sites,) * 2)


def test_a_users_own_module_is_recorded_for_any_number_of_sites():
    network = packaged("unet", "widths=[4,8] depth=1", 3)
    program = recorded(network)
    assert "sparselight" not in {getattr(n.target, "namespace", "") for n in program.graph.nodes}
    module = program.module()
    for coords, features in hard_inputs(3):
        assert_close(module(coords, features), rows_of(network, coords, features), TOLERANCE)
    with pytest.raises(RuntimeError, match="coords must be distinct"):
        module(torch.zeros(2, 4, dtype=torch.int64), torch.ones(2, 3))


def test_training_mode_is_explained():
    with pytest.raises(ValueError, match=r"call eval\(\) first"):
        recorded(sl.nn.BatchNorm(3))


@pytest.mark.slow
def test_a_saved_program_of_a_checkpoint_runs_without_sparselight(tmp_path):
    run, path = ROOT / "tests/formats/v1", tmp_path / "model.pt2"
    assert main(["export", f"checkpoint={run}/checkpoints/last.ckpt", f"output={path}"]) == 0
    main(["export", f"checkpoint={run}/checkpoints/last.ckpt", f"output={tmp_path}"])
    network = sl.load_model(tmp_path / "model.safetensors")
    size = network.built_from["spatial_size"][0]
    inputs = list(hard_inputs(2, size))
    torch.save(inputs, tmp_path / "inputs.pt")
    code = """
import sys
sys.modules["sparselight"] = None
import torch
files = {"sparselight.json": ""}
module = torch.export.load("model.pt2", extra_files=files).module()
torch.save([module(*inputs)["logits"] for inputs in torch.load("inputs.pt")], "outputs.pt")
print(files["sparselight.json"])
"""
    assert json.loads(run_python(code, cwd=tmp_path))["classes"] == network.classes
    for actual, given in zip(torch.load(tmp_path / "outputs.pt"), inputs, strict=True):
        assert_close(actual, rows_of(network, *given, size), TOLERANCE)
    with zipfile.ZipFile(path) as archive:
        assert not any(str(ROOT).encode() in archive.read(name) for name in archive.namelist())


class FromPoints(FromSites):
    def forward(self, points, features):
        x, inverse = sl.voxelize(points, features, 0.3)
        return self.network(x).features[inverse]


@pytest.mark.slow
def test_torchs_own_onnx_exporter_takes_a_users_module(tmp_path):
    module, points = FromPoints(sl.nn.SubmanifoldConv(3, 4, dim=2)).eval(), {0: "points"}
    example, path = (torch.randn(9, 2), torch.randn(9, 3)), tmp_path / "model.onnx"
    torch.onnx.export(module, example, path, dynamic_shapes=(points,) * 2, opset_version=18)
    feed = {"points": torch.randn(200, 2), "features": torch.randn(200, 3)}
    (actual,) = standard_session(path).run(None, {k: v.numpy() for k, v in feed.items()})
    assert_close(torch.from_numpy(actual), module(**feed), TOLERANCE)
