"""Each kernel's declared signature is the layout of its struct."""

import re
from pathlib import Path

import pytest

from sparselight.ops.cuda.signatures import SIGNATURES

KERNELS = Path(__file__).parents[2] / "ops/cuda/kernels"


def source_of(name):
    text = re.sub("//.*", "", (KERNELS / name).read_text())
    return re.sub(r'#include "(.*)"', lambda found: source_of(found[1]), text)


def layout(struct, source):
    body = re.search(rf"struct {struct} {{(.*?)(DEVICE|template|}};)", source, re.DOTALL)[1]
    letters = ""
    for member in filter(str.strip, body.split(";")):
        kind, names = member.replace("const ", "").split(None, 1)
        scalars = {"int64": "q", "uint64": "q", "double": "d"}
        own = "p" if kind.endswith("*") else scalars.get(kind) or layout(kind, source)
        length = re.search(r"\[(\w+)\]", names)
        count = int(re.search(rf"{length[1]} = (\d+)", source)[1]) if length else 1
        letters += own * count * len(names.split(","))
    return letters


@pytest.mark.parametrize("family", sorted(path.stem for path in KERNELS.glob("*.cu")))
def test_the_signatures_are_those_of_the_sources(family):
    source = source_of(f"{family}.cu")
    kernels = re.findall(r"KERNEL (\w+)\(const (\w+) a\)", source)
    assert SIGNATURES[family] == {name: layout(struct, source) for name, struct in kernels}
