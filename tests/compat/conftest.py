import sys

import pytest

from sparselight.compat import importing
from sparselight.compat.companions import COMPANIONS


def _is_theirs(name):
    return name.startswith(("spconv", "cumm", "Minkowski", "sparseconvnet", "their_", *COMPANIONS))


@pytest.fixture
def own_imports(monkeypatch, tmp_path):
    """A test in a folder of its own, whose `install()` ends with it."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(importing, "_FINDER", importing._Finder())
    monkeypatch.setenv("PYTHONPATH", "kept")
    for name in list(filter(_is_theirs, sys.modules)):
        monkeypatch.delitem(sys.modules, name)
    yield
    for name in list(filter(_is_theirs, sys.modules)):
        del sys.modules[name]
