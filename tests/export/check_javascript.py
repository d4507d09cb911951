"""The example for ONNX Runtime's JavaScript package. `make test-javascript` installs that."""

import json
import subprocess
from pathlib import Path

import numpy as np

import sparselight as sl
from exporting import TOLERANCE
from sparselight.datamodules import Pendigits

ROOT = Path(__file__).parents[2]


def test_the_example_agrees_with_a_predictor(tmp_path):
    model, graph = ROOT / "tests/formats/v1/model.safetensors", tmp_path / "digits.onnx"
    sl.export_onnx(model, graph, prepare=True)
    drawings = [[sample.points.tolist()] for sample in Pendigits().splits.test[:50]]
    drawings += [[[[0, 0], [1, 5.5]], [[3, 2]], [[4, 0], [2, 2]]], [[[7, 7]]], []]
    (tmp_path / "drawings.json").write_text(json.dumps(drawings))
    command = ["node", ROOT / "examples/javascript/digits.js", graph, tmp_path / "drawings.json"]
    lines = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout.splitlines()
    predictor = sl.Predictor(model)
    for strokes, result in zip(drawings, map(json.loads, lines), strict=True):
        expected = predictor(strokes=strokes)
        assert result["label"] == expected.labels[0]
        np.testing.assert_allclose(result["probabilities"], *expected.probabilities, atol=TOLERANCE)
