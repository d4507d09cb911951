"""How matrix products are cut into blocks: enough of them, and the same sums however they are cut."""

import ctypes
from pathlib import Path

import emulator
import pytest
import torch
from cuda_harness import DEVICE, needs_emulator, needs_kernels
from torch.nn import functional

from helpers import assert_close, at_sites, densify, random_sparse
from sparselight.ops import cuda
from sparselight.ops.common.geometry import Geometry
from sparselight.ops.cuda import plan, tiling
from sparselight.ops.cuda.tile_table import TABLE, Tiles


@pytest.fixture(autouse=True)
def _benchmarks(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2])


def assert_fills_an_h100(coords):
    from benchmarks import cuda_products, cuda_tiles

    products = cuda_products.unet_products(coords)
    assert len(products) == 3 * 35 - 1
    for arithmetic in ("half", "tf32"):
        for product in products:
            assert cuda_tiles.work_of(product, arithmetic, 132)[1].busy_blocks >= 132, product


@needs_emulator
@pytest.mark.parametrize("scene", ["office", "aerial"])
def test_every_product_of_the_unet_has_a_block_for_each_multiprocessor(real_data, scene):
    from benchmarks import scenes

    assert_fills_an_h100(scenes.load(real_data / "scenes" / f"{scene}.npy"))


@needs_emulator
def test_so_has_a_generated_scene():
    from benchmarks import scenes

    assert_fills_an_h100(scenes.generate(170))


@needs_emulator
def test_the_report_counts_the_multiplications_that_the_kernels_issue():
    from benchmarks import cuda_products, cuda_tiles, scenes

    counter = ctypes.c_longlong.in_dll(emulator.stand_in(), "multiply_adds")
    products = cuda_products.unet_products(scenes.generate(12))
    for product in products[:5] + products[14:20]:
        layer = product.layer(torch.float16, "half")
        features = torch.ones(product.source_rows, layer.inputs).half()
        grad, weight = (
            torch.ones(product.rows, layer.outputs).half(),
            torch.ones(product.weight_shape),
        )
        for _ in range(2):  # the first call may run a trial
            counter.value, settings = 0, (1, product.transposed)
            if product.is_weight_grad:
                cuda.weight_grad(features, grad, weight, product.table, *settings)
            else:
                cuda.convolve(features, weight, None, product.table, product.rows, *settings, False)
        assert (
            counter.value == cuda_tiles.work_of(product, "half", emulator.MULTIPROCESSORS)[1].issued
        )


# Between them, every arrangement of warps, each depth, and the tiles that only the search tries.
ROWS = [
    Tiles(16, 2, (128, 64), 2, (16,), 8),
    Tiles(32, 8, (32,), 2, (32,), 8),
    Tiles(64, 4, (64,), 2, (64,), 8),
    Tiles(128, 4, (32,), 2, (128,), 8),
]


@needs_kernels
@pytest.mark.parametrize("row", ROWS, ids=lambda row: str(row.columns))
@pytest.mark.parametrize("blocks", [1, 12, 1000])
def test_any_split_matches_dense_torch_and_repeats_exactly(row, blocks):
    """The emulator runs a grid's blocks forwards or backwards, so another one arrives last."""
    x = random_sparse((13, 12), 40, 0.9, dtype=torch.float16).cpu()
    weight = torch.randn(22, 40, 5, 7, device="cpu").half().float().requires_grad_()
    dense = functional.conv2d(densify(x).double(), weight.double(), padding=(2, 3))
    expected, rows = at_sites(dense, x.coords), len(x.coords)
    grad = torch.randn_like(expected).half()
    (expected_grad,) = torch.autograd.grad(expected, weight, grad.double())

    pairs = x._sites.map_to(x._sites, Geometry.centred(2, (5, 7))).plan("reference")
    table = plan.from_reference(pairs, rows, 35).to(DEVICE)
    features, grad, weight = (tensor.detach().to(DEVICE) for tensor in (x.features, grad, weight))
    layer = tiling.layer_of(weight.shape, 1, False, torch.float16, "half")
    variant = tiling.convolution_variant(torch.float16, "half", row, row.heights[-1])
    forward = tiling.convolution_tiling(variant, layer, rows, blocks)
    variant = tiling.weight_grad_variant(torch.float16, "half", row.grad_sides[0])
    backward = tiling.weight_grad_tiling(variant, layer, rows, blocks)

    def results():
        return (
            cuda.convolve(
                features, weight, None, table, rows, 1, False, False, tiling=forward
            ).cpu(),
            cuda.weight_grad(features, grad, weight, table, 1, False, tiling=backward).cpu(),
        )

    first = results()
    assert_close(first[0], expected, 1e-3)
    assert_close(first[1], expected_grad)
    if blocks == 1000:
        assert min(forward.parts, backward.parts) > 1
        assert all(all(map(torch.equal, first, results())) for _ in range(2))


@needs_emulator
def test_the_search_finds_the_fastest_row_and_prints_a_table_that_reads_back():
    from benchmarks import gpu_search

    key, goal = ("half", 64), Tiles(32, 8, (64, 32), 4, (32, 16), 2)

    def measure(row, is_weight_grad):
        return 1 + sum(own != wanted for own, wanted in zip(row, goal, strict=True))

    assert gpu_search.improve(key, measure, lambda rows: None) == goal
    assert gpu_search.improve(key, lambda *_: 1.0, lambda rows: None) == TABLE[key]
    names = {"Tiles": Tiles}
    exec(gpu_search.format_rows(TABLE | {key: goal}), names)
    assert names["TABLE"] == TABLE | {key: goal}
