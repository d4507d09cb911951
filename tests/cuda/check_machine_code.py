"""Every variant, compiled by NVRTC for each architecture. `make test-nvrtc` runs this."""

import re
import sys
import sysconfig
from pathlib import Path

import pytest
import torch
from cuda_harness import FAMILIES
from known_variants import all_variants

from sparselight.ops.cuda import compiler
from sparselight.ops.cuda.variants import Variant

sys.path.append(str(Path(__file__).parents[2]))
from benchmarks.machine_code import disassemble, main_loop

ARCHITECTURES = [75, 80, 89, 90, 100, 120]
MMA = {
    torch.float16: r"HMMA\.(16816|1688)\.F32 ",
    torch.bfloat16: r"HMMA\.16816\.F32\.BF16 ",
    torch.float32: r"HMMA\.1688\.F32\.TF32 ",
}


@pytest.mark.parametrize(
    ("architecture", "variant"),
    [(number, variant) for number in ARCHITECTURES for variant in all_variants(number)],
    ids=lambda value: "-".join(map(str, value)) if isinstance(value, Variant) else f"sm_{value}",
)
def test_machine_code(architecture, variant):
    image, log = compiler.compile_variant(
        variant, architecture, ["--ptxas-options=-v", "--no-cache"]
    )
    assert "warning" not in log
    kernels = log.count("Compiling entry function")
    clean = log.count(" 0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads")
    assert clean == log.count("stack frame") >= kernels > 0, log

    if architecture != 80 and not (variant.tile and architecture == 75):
        return  # disassembly is slow, and the source differs only for Turing's matrix products
    code = disassemble(image)
    # The only atomic is the count of blocks in ordered_sum.cuh.
    assert all(".INC." in atomic for atomic in re.findall(r" (?:ATOM[GS]?|REDG?)\b\S*", code))
    assert ("HMMA" in code) == variant.tensor_cores
    assert not variant.tensor_cores or re.search(MMA[variant.dtype], code)
    if variant.tile and architecture >= 80:
        assert re.search(r"LDGSTS\.E\.BYPASS\S*\.128", code)
    elif variant.tile or variant.vector > 1:
        assert re.search(r"LDG\.E\S*\.128", code)


@pytest.mark.parametrize(("dtype", "most"), [(torch.float16, 110), (torch.float32, 145)])
def test_the_main_loop_stays_lean(dtype, most):
    variant = Variant("convolution", dtype, 1, 32, True, 128, 4)
    loop = main_loop(compiler.compile_variant(variant, 90)[0])
    assert loop.count("HMMA") == 16
    assert len(loop) <= most


@pytest.mark.parametrize(
    "variant", [variant for variant in all_variants(75) if variant.tensor_cores], ids=str
)
def test_on_turing_loads_overlap_the_products_and_two_blocks_fit(variant):
    image, log = compiler.compile_variant(variant, 75, ["--ptxas-options=-v", "--no-cache"])
    assert 0 < max(map(int, re.findall(r"(\d+) bytes smem", log))) <= 32 * 1024
    loop = main_loop(image)
    assert loop.count("BAR") == 1
    assert "HMMA" in loop[loop.index("LDG") : loop.index("STS")]


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_tensor_cores_serve_the_types_that_the_gpu_has(architecture):
    found = all_variants(architecture)
    assert sorted({variant.family for variant in found}) == FAMILIES
    dtypes = MMA if architecture >= 80 else [torch.float16]
    assert {(v.family, v.dtype) for v in found if v.tensor_cores} == {
        (family, dtype) for family in ("convolution", "weight_grad") for dtype in dtypes
    }


def test_nothing_comes_from_a_toolkit():
    own = {path.name for path in compiler.SOURCES.iterdir()}
    text = "".join(path.read_text() for path in compiler.SOURCES.iterdir())
    assert set(re.findall(r'#\s*include\s*["<](.+)[">]', text)) <= own
    compiler.nvrtc_version()
    loaded = set(re.findall(r"/\S*libnvrtc\.so\S*", Path("/proc/self/maps").read_text()))
    packages = Path(sysconfig.get_path("purelib")).resolve()
    assert {Path(path).is_relative_to(packages) for path in loaded} == {True}
