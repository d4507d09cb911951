import doctest
import importlib
import sys
from pathlib import Path

import pytest
import torch

from helpers import run_python

ROOT = Path(__file__).parent.parent
FOLDERS = {"plugin": "sparselight"} | {
    n: f"sparselight.{n}" for n in ("ops", "datamodules", "configs")
}
WITH_EXAMPLES = [
    ".".join([package, *path.relative_to(ROOT / folder).with_suffix("").parts]).removesuffix(
        ".__init__"
    )
    for folder, package in FOLDERS.items()
    for path in sorted((ROOT / folder).rglob("*.py"))
    if ">>> " in path.read_text()
]


@pytest.mark.parametrize("name", WITH_EXAMPLES)
def test_docstring_examples(name):
    failed, attempted = doctest.testmod(importlib.import_module(name), extraglobs={"torch": torch})
    assert attempted > failed == 0


def test_layers_and_the_builder_load_no_training_framework():
    loaded = run_python(
        """
import sys, torch, sparselight as sl
assert torch.ops.sparselight.convolution  # as a saved graph finds it
network = sl.build_network([{"submanifold_conv": 2}, "batch_norm"], in_channels=1, dim=1)
network(sl.SparseTensor.from_dense(torch.ones(1, 1, 3))).features.sum().backward()
print(*sys.modules)
""",
        cwd=ROOT,
    ).split()
    assert "sparselight.nn" in loaded
    unwanted = {"pytorch_lightning", "hydra", "omegaconf", "torch._dynamo", *FOLDERS}
    assert not unwanted & set(loaded)


def test_help_loads_no_torch_and_names_load_on_demand():
    run_python(
        """
import sys, sparselight as sl
from sparselight.cli import COMMANDS, main

helps = [[command, "--help"] for command in COMMANDS if command != "train"]
for words in [["--help"], ["--version"], *helps]:
    assert main(words) == 0
    assert not {"torch", "numpy"} & set(sys.modules), words

assert set(sl.__all__) <= set(dir(sl))
assert not hasattr(sl, "no_such_name") and "torch" not in sys.modules
assert sl.SparseTensor is sl.ops.SparseTensor
""",
        cwd=ROOT,
    )


@pytest.mark.skipif(sys.platform != "linux", reason="workers are forked only on Linux")
def test_kernels_that_first_load_in_a_forked_process_do_not_hang():
    run_python(
        """
import faulthandler, os, sparselight as sl, torch

torch.set_num_threads(2)
torch.ones(1 << 20).exp()  # starts OpenMP's threads
if os.fork() == 0:
    faulthandler.dump_traceback_later(60, exit=True)
    coords = torch.tensor([[0, x, y] for x in range(50) for y in range(50)])
    sl.nn.SubmanifoldConv(1, 2, dim=2)(sl.SparseTensor(torch.ones(2500, 1), coords))
    os._exit(0)
assert os.wait()[1] == 0
"""
    )
