import importlib
import os
import subprocess
import sys
from types import ModuleType

import pytest

from helpers import run_python
from sparselight import compat, scn
from sparselight.compat import minkowski, spconv
from sparselight.compat.__main__ import main
from sparselight.compat.importing import LIBRARIES

pytestmark = pytest.mark.usefixtures("own_imports")

SCRIPT = """
import multiprocessing, os, subprocess, sys

def names():
    import spconv.pytorch, sparseconvnet
    from MinkowskiEngine.modules.resnet_block import BasicBlock
    return spconv.pytorch.__name__, sparseconvnet.__name__, BasicBlock.__module__

if __name__ == "__main__":
    assert "torch" not in sys.modules
    import beside
    assert sys.path[0] == os.path.dirname(__file__) and sys.argv == [__file__, "--help", "a b"]
    child = subprocess.Popen([sys.executable, "-c", "import MinkowskiEngine as ME; ME.cat"])
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(*pool.apply(names), child.wait())
    sys.exit(7)
"""


def test_a_script_and_the_processes_that_it_starts_get_the_stand_ins(tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/run.py").write_text(SCRIPT)
    (tmp_path / "in/beside.py").touch()
    command = [sys.executable, "-m", "sparselight.compat", "in/run.py", "--help", "a b"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert result.returncode == 7, result.stderr
    assert result.stdout.split() == [
        "sparselight.compat.spconv",
        "sparselight.scn",
        "sparselight.compat.minkowski.modules.resnet_block",
        "0",
    ]


def test_nothing_is_shadowed_unasked():
    run_python(
        """
import importlib.util, os, sys
before = list(sys.path), dict(os.environ)["PYTHONPATH"]
import sparselight.compat.minkowski, sparselight.compat.spconv, sparselight.scn
from sparselight.compat import Adapter
assert not {"spconv", "MinkowskiEngine", "sparseconvnet"} & set(sys.modules)
assert importlib.util.find_spec("MinkowskiEngine") is None
assert before == (sys.path, os.environ["PYTHONPATH"])
"""
    )


def test_submodules_and_the_classes_of_their_names():
    compat.install()
    import MinkowskiEngine as ME
    import MinkowskiEngine.MinkowskiOps as me
    import sparseconvnet.SCN
    import spconv.pytorch as pytorch
    from MinkowskiEngine.MinkowskiConvolution import MinkowskiConvolution
    from MinkowskiOps import to_sparse

    assert (ME, pytorch, sparseconvnet) == (minkowski, spconv, scn)
    assert ME.MinkowskiConvolution is MinkowskiConvolution
    assert (me.SparseTensor, me.to_sparse) == (ME.SparseTensor, to_sparse)
    for library in LIBRARIES.values():
        for name in importlib.import_module(f"{library.stand_in}.module_names").MODULES:
            assert importlib.import_module(name).__name__.startswith(library.stand_in)
    # A file of ours is not a submodule of theirs, or its classes would be made a second time.
    for name in ("spconv.pytorch.quantization", "MinkowskiEngine.tensors"):
        with pytest.raises(ModuleNotFoundError, match=f"which stands in for .*, has no {name}"):
            importlib.import_module(name)


def test_one_library_is_installed_once_and_wins_over_a_checkout(tmp_path):
    (tmp_path / "MinkowskiEngine.py").write_text("raise RuntimeError('the real one')")
    sys.path.insert(0, str(tmp_path))
    length = len(sys.path)
    compat.install("minkowski")
    assert importlib.import_module("MinkowskiEngine") is minkowski
    compat.install("MinkowskiEngine")
    assert len(sys.path) == length + 1
    assert os.environ["PYTHONPATH"] == f"{sys.path[1]}{os.pathsep}kept"
    assert importlib.util.find_spec("sparseconvnet") is None


def test_a_library_that_is_loaded_already_is_not_half_replaced():
    sys.modules["spconv"] = ModuleType("spconv")
    with pytest.raises(RuntimeError, match="spconv has been imported already"):
        compat.install()
    assert os.environ["PYTHONPATH"] == "kept"
    with pytest.raises(ValueError, match="did you mean 'minkowski'"):
        compat.install("minkowsky")


def test_running_a_module_and_mistakes_in_the_command(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [])
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "their_job.py").write_text(
        "import sys, sparseconvnet; print(sys.argv[1:], __name__)"
    )
    assert main(["-m", "their_job", "-x"]) == 0
    assert capsys.readouterr().out == "['-x'] __main__\n"
    assert (main([]), main(["absent.py"]), main(["--help"])) == (2, 2, 0)
    assert "there is no script 'absent.py'" in capsys.readouterr().err
