"""Each kernel's declared signature is the layout of its struct."""

import re
from pathlib import Path

import pytest

from sparselight.ops.cuda.signatures import SIGNATURES

KERNELS = Path(__file__).parents[2] / "ops/cuda/kernels"


def source_of(name):
    text = re.sub("//.*", "", (KERNELS / name).read_text())
    return re.sub(r'#include "(.*)"', lambda found: source_of(found[1]), text)


POINTERS = {"Element": "e", "Wide": "w", "double": "f", "int": "i", "int64": "l", "void": "v"}
SCALARS = {"int64": "q", "uint64": "q", "double": "d", "Counter*": "c"}


def letters_of(kind, is_const, source):
    if kind in SCALARS:
        return SCALARS[kind]
    if kind.endswith("*"):
        return POINTERS[kind[:-1]] if is_const else POINTERS[kind[:-1]].upper()
    return layout(kind, source)


def layout(struct, source):
    body = re.search(rf"struct {struct} {{(.*?)(DEVICE|template|}};)", source, re.DOTALL)[1]
    letters = ""
    for member in filter(str.strip, body.split(";")):
        kind, names = member.replace("const ", "").split(None, 1)
        length = re.search(r"\[(\w+)\]", names)
        count = int(re.search(rf"{length[1]} = (\d+)", source)[1]) if length else 1
        letters += letters_of(kind, "const " in member, source) * count * len(names.split(","))
    return letters


@pytest.mark.parametrize("family", sorted(path.stem for path in KERNELS.glob("*.cu")))
def test_the_signatures_are_those_of_the_sources(family):
    source = source_of(f"{family}.cu")
    kernels = re.findall(r"KERNEL (\w+)\(const (\w+) a\)", source)
    assert SIGNATURES[family] == {name: layout(struct, source) for name, struct in kernels}
    assert all(8 * len(letters) <= 4096 for letters in SIGNATURES[family].values())
