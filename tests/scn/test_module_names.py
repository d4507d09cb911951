"""SparseConvNet's names and modules, as a script sees them."""

import importlib
import subprocess
import sys

import pytest
import torch

from sparselight import scn
from sparselight.scn import replacements
from sparselight.scn.module_names import MODULES


def test_the_tables_of_names_are_current():
    missing = {name for names in replacements._REPLACEMENTS for name in names.split()}
    assert not missing & set(dir(scn))
    modules = {importlib.import_module(ours, scn.__name__) for ours in MODULES.values()}
    assert modules == {scn, scn.SCN}


@pytest.mark.slow
def test_a_script_in_a_new_process(tmp_path):
    (tmp_path / "script.py").write_text(
        """
import random, sys, torch
import sparseconvnet.SCN
import sparseconvnet as scn
from sparseconvnet.utils import toLongTensor
from sparseconvnet.ioLayers import InputLayer

x = InputLayer(1, toLongTensor(1, 4))([torch.tensor([[0], [2]]), torch.ones(2, 3)])
scn.forward_pass_multiplyAdd_count = 100
scn.networkInNetwork.NetworkInNetwork(3, 5, False)(x)
print(scn.forward_pass_multiplyAdd_count, scn.SCN.is_cuda_build())
print([name for name in ("pytorch_lightning", "hydra") if name in sys.modules])
state = random.getstate()
scn.ClassificationTrainValidate(torch.nn.Linear(1, 1), {"train": [], "val": []}, {"n_epochs": 0})
print("same random state:", random.getstate() == state)
"""
    )
    command = [sys.executable, "-m", "sparselight.compat", "script.py"]
    output = subprocess.check_output(command, cwd=tmp_path, text=True)
    assert output.splitlines()[:2] == [f"130 {torch.version.cuda is not None}", "[]"]
    assert output.endswith("same random state: True\n")
