"""Every packaged network as it is configured, and many random ones. `make test-exports` runs it."""

import pytest

import sparselight as sl
from exporting import (
    TOLERANCE,
    assert_agrees,
    at_full_size,
    random_network,
    rows_of,
    standard_session,
)
from helpers import FAMILIES, assert_close

every_family = pytest.mark.parametrize("family", FAMILIES)
both_grids = pytest.mark.parametrize("size", [None, 48])


@every_family
@both_grids
def test_onnx(family, size, tmp_path):
    network, inputs = at_full_size(family, size)
    sl.export_onnx(network, tmp_path / "model.onnx")
    assert_agrees(standard_session(tmp_path / "model.onnx"), network, inputs, size)


@every_family
@both_grids
def test_program(family, size):
    network, inputs = at_full_size(family, size)
    module = sl.export_program(network).module()
    for given in inputs:
        assert_close(module(*given)["outputs"], rows_of(network, *given, size), TOLERANCE)


@pytest.mark.parametrize("seed", range(1, 25))
def test_random_networks(seed, tmp_path):
    network, inputs, size = random_network(seed)
    sl.export_onnx(network, tmp_path / "model.onnx")
    assert_agrees(standard_session(tmp_path / "model.onnx"), network, inputs, size)
