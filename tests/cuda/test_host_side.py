"""The parts of the CUDA backend that run without kernels."""

import sys
from unittest import mock

import pytest
import torch
from cuda_harness import DEVICE, FAMILIES, assert_step_is_right, model_and_input, training_step
from hypothesis import given, settings
from hypothesis import strategies as st

from helpers import CUDA_MODE, engine, grids, random_sparse, run_python
from sparselight.ops import cuda, reference
from sparselight.ops.common.geometry import Geometry
from sparselight.ops.common.interface import Norm, Response
from sparselight.ops.cuda import compiler, driver, library, plan
from sparselight.ops.reference.self_check import windows
from sparselight.ops.runtime import dispatch

pytestmark = pytest.mark.skipif(bool(CUDA_MODE), reason="needs no kernels")


@pytest.fixture
def pretend_gpu(monkeypatch):
    monkeypatch.setattr(driver, "ordinal", lambda device: 0)
    monkeypatch.setattr(driver, "_architecture", lambda number: 80)
    monkeypatch.setattr(driver, "_multiprocessors", lambda number: 4)
    monkeypatch.setattr(driver, "current_stream", lambda number: 0)
    monkeypatch.setattr(library, "_trusted", {})
    monkeypatch.setattr(library, "_failures", {})
    monkeypatch.delenv(library.STRICT_VARIABLE, raising=False)


def test_cuda_tensors_use_the_cuda_backend_unless_the_gpu_is_amds(monkeypatch):
    assert dispatch.BACKENDS[dispatch.backend_name(torch.device("cuda", 1))] is cuda
    with dispatch.backend("cuda"), pytest.raises(ValueError, match="tensors are on cpu"):
        dispatch.backend_name(torch.device("cpu"))
    monkeypatch.setattr(torch.version, "hip", "7.0")
    assert dispatch.backend_name(torch.device("cuda", 1)) == "reference"


def test_training_on_the_cpu_never_touches_cuda():
    run_python("""
import sys, torch
before = set(sys.modules)
import sparselight as sl
x = sl.SparseTensor.from_dense(torch.ones(1, 1, 3))
sl.nn.BatchNorm(2)(sl.nn.SubmanifoldConv(1, 2, dim=1)(x)).features.sum().backward()
assert not [name for name in set(sys.modules) - before if name.split(".")[0] == "cuda"]
assert not torch.cuda.is_initialized()
""")


def test_without_nvidias_bindings_every_family_falls_back(pretend_gpu, monkeypatch):
    monkeypatch.setitem(sys.modules, "cuda.bindings.nvrtc", None)
    with engine("cuda"), pytest.warns(RuntimeWarning, match="cuda.bindings.nvrtc") as caught:
        results = training_step(*model_and_input(DEVICE))
    assert_step_is_right(results)
    assert sorted(library.failures(DEVICE)) == FAMILIES
    assert len(caught) == len(FAMILIES)


def test_sorting_by_mask_lets_tiles_skip_offsets():
    # Even rows meet offset 0 and odd rows offset 1, so unsorted tiles would need both.
    rows = torch.arange(512)
    table = plan.from_reference(torch.stack([rows, rows, rows % 2]), 512, 2)
    has_offset = (plan.slot_sources(table)[:-1] >= 0).unflatten(1, (4, 128)).any(2)
    assert has_offset.tolist() == [[True, True, False, False], [False, False, True, True]]


def test_nothing_is_read_back_once_a_plan_exists(pretend_gpu, monkeypatch):
    """Meta tensors have no values, so any wait for one would raise."""
    kernels = mock.Mock()
    monkeypatch.setattr(library, "_trusted", mock.MagicMock(**{
        "__contains__.return_value": True, "__getitem__.return_value": kernels
    }))  # fmt: skip
    found = windows(reference, DEVICE)
    rows = found.coarse_rows
    table = plan.from_reference(found.plan, rows, found.volume).to("meta")
    lists = cuda.reverse_plan(cuda.index_plan(torch.zeros(500).long(), 1), 1, 500, 1, None)
    x, vector = torch.ones(rows, 6, device="meta"), torch.ones(6, device="meta")
    for groups in (1, 2, 6):
        weight = x.new_ones(6, 6 // groups, found.volume)
        cuda.convolve(x, weight, vector, table, rows, groups, False, True)
        cuda.weight_grad(x, x, weight, table, groups, True)
    for pool, count in ((table, rows), (lists.to("meta"), 1)):
        cuda.sum_pool(x, pool, count)
        pooled, winners = cuda.max_pool(x, pool, count, False)
        cuda.max_pool_grad(pooled, winners, pool, count)
        cuda.max_pool_tied_grad(pooled, x, pooled, pool)
    norm = Norm(*cuda.moments(x), vector, None, 1e-5, 0.0)
    cuda.normalize(x, norm)
    cuda.normalize_input_grad(x, x, norm, *cuda.normalize_affine_grads(x, x, norm), 1 / rows)
    cuda.local_response(x[..., None], Response(3, 1.0, 1.0, 1.0))
    cuda.local_response_grad(x[..., None], x[..., None], Response(3, 1.0, 1.0, 1.0))
    sources = "".join(path.read_text() for path in compiler.SOURCES.iterdir())
    launched = {call.args[0] for call in kernels.method_calls}
    assert len(launched) == 15
    assert all(f"KERNEL {name}(" in sources for name in launched)


@settings(max_examples=15)
@given(grids(), st.lists(st.integers(-1, 5), max_size=9))
def test_plans_convert_back_to_the_pairs_they_came_from(grid, index):
    def triples(pairs):
        return sorted(pairs.T.tolist())

    size, density, window = grid
    geometry, fine = Geometry.of(len(size), **window), random_sparse(size, 1, density)._sites
    coarse = fine.coarser(geometry)
    pairs = fine.map_to(coarse, geometry).plan("reference")
    table = plan.from_reference(pairs, coarse.count, geometry.volume)
    assert triples(plan.to_reference(table)) == triples(pairs)

    lists = cuda.index_plan(torch.tensor(index, dtype=torch.long), 5)
    reverse = cuda.reverse_plan(lists, 5, len(index), 1, None)
    valid = sorted([source, target, 0] for target, source in enumerate(index) if 0 <= source < 5)
    assert triples(plan.to_reference(lists)) == valid
    assert triples(plan.to_reference(reverse)[[1, 0, 2]]) == valid
