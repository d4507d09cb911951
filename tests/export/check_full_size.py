"""Every packaged network as it is configured, on both kinds of grid. `make test-exports` runs it."""

import pytest

import sparselight as sl
from exporting import FAMILIES, TOLERANCE, assert_agrees, at_full_size, rows_of, standard_session
from helpers import assert_close

pytestmark = [
    pytest.mark.parametrize("family", FAMILIES),
    pytest.mark.parametrize("size", [None, 48]),
]


def test_onnx(family, size, tmp_path):
    network, inputs = at_full_size(family, size)
    sl.export_onnx(network, tmp_path / "model.onnx")
    assert_agrees(standard_session(tmp_path / "model.onnx"), network, inputs, size)


def test_program(family, size):
    network, inputs = at_full_size(family, size)
    module = sl.export_program(network).module()
    for given in inputs:
        assert_close(module(*given)["outputs"], rows_of(network, *given, size), TOLERANCE)
