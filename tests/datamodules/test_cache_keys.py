"""The cache is private, follows the user's code, and says when it cannot be written."""

import importlib
import os
import signal
import subprocess
import sys
import textwrap
from contextlib import contextmanager

import numpy as np
import pytest

from sparselight.datamodules import Scans, Shapes
from sparselight.datamodules.formats.point_files import READERS

IMPORTS = """
import functools
import numpy as np
from sparselight.datamodules import Cloud, FileData, Sample, VoxelEncoder, register_format
"""
READERS_WITH_A_FACTOR = {
    "constant": "def read(path): return Cloud(np.eye(3) * {})",
    "global": "SET = dict(scale={})\ndef read(path): return Cloud(np.eye(3) * SET['scale'])",
    "helper": "@functools.cache\ndef factor(): return {}\n"
    "def read(path): return Cloud(np.eye(3) * factor())",
    "default": "def read(path, scale={}): return Cloud(np.eye(3) * scale)",
    "closure": "def make(m): return lambda path: Cloud(m.copy())\nread = make(np.eye(3) * {})",
    "partial": "read = functools.partial(lambda s, path: Cloud(np.eye(3) * s), {})",
    "method": "class Reader:\n def __init__(self, s): self.s = s\n"
    " def read(self, path): return Cloud(np.eye(3) * self.s)\nread = Reader({}).read",
}
KIND = """
class Hits(FileData):
    suffixes = (".hits",)

    def __init__(self, path, scale=1, **options):
        super().__init__(path, encoder=VoxelEncoder(), val_fraction=0, test_fraction=0, **options)
        self._factor = {{"scale": scale}}

    def read(self, path):
        PARSED.append(path)
        return [Sample(np.eye(3) * (self._factor["scale"] + {offset}), "a")]
"""


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "cache" / "data"


@pytest.fixture
def cell(monkeypatch):
    """Run code as a notebook does: in `__main__`, and with no file."""
    monkeypatch.setattr(READERS, "entries", dict(READERS.entries))
    scope = {"__name__": "__main__", "PARSED": []}

    def run(code):
        exec(IMPORTS + code, scope)
        return scope

    return run


def width(data):
    return round(float(np.ptp(data.index.entries[0][1].arrays(0)["points"][:, 0])), 3)


def test_entries_and_their_folders_are_private(write, cache):
    path = write("a/0.xyz", "0 0 0\n1 1 1\n")
    path.chmod(0o600)
    Shapes(path.parents[1], cache_dir=cache).load()
    modes = [p.stat().st_mode & 0o777 for p in (cache.parent, cache, *cache.iterdir())]
    assert modes == [0o700, 0o700, 0o600]


def test_entries_that_were_left_readable_are_closed_and_nothing_else(write, cache):
    cache.mkdir(parents=True)
    old, own = cache / f"{'ab' * 16}.entry", cache / "notes.entry"
    for path in (old, own):
        path.touch()
        path.chmod(0o644)
    Shapes(write("a/0.xyz", "0 0 0\n1 1 1\n").parents[1], cache_dir=cache).load()
    assert [path.stat().st_mode & 0o777 for path in (old, own)] == [0o600, 0o644]


@pytest.mark.parametrize("way", READERS_WITH_A_FACTOR)
@pytest.mark.parametrize("suffix", ["own", "ply"])
def test_an_edited_reader_parses_again(write, cache, cell, way, suffix):
    root = write(f"a/0.{suffix}", "").parents[1]
    for factor in (2, 3, 2):
        READERS.entries[suffix] = cell(READERS_WITH_A_FACTOR[way].format(factor))["read"]
        assert width(Shapes(root, cache_dir=cache)) == factor
    assert len(list(cache.iterdir())) == 2


@pytest.mark.parametrize("imported", ["import far_helper\n{}", "{}"])
def test_an_edited_helper_in_another_file_parses_again(
    write, cache, cell, tmp_path, monkeypatch, imported
):
    root = write("a/0.own", "").parents[1]
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    inside = "    import far_helper\n" if imported == "{}" else ""
    reader = f"@register_format('.own')\ndef read(path):\n{inside}"
    for factor in (2, 3):
        (tmp_path / "far_helper.py").write_text(f"def factor(): return {factor}")
        importlib.invalidate_caches()
        cell(imported.format(f"{reader}    return Cloud(np.eye(3) * far_helper.factor())"))
        assert width(Shapes(root, cache_dir=cache)) == factor
        del sys.modules["far_helper"]


def test_a_kind_that_is_not_registered_parses_again_for_other_arguments_or_code(write, cache, cell):
    path = write("a.hits", "")
    for offset, scale in [(0, 2), (0, 3), (10, 3), (0, 2)]:
        scope = cell(KIND.format(offset=offset))
        data = scope["Hits"](path, scale, cache_dir=cache, batch_size=len(scope["PARSED"]) + 1)
        assert width(data) == scale + offset
    assert len(scope["PARSED"]) == 3


def test_the_digest_of_the_same_code_is_the_same_in_another_process():
    """Or a user's reader would never be served from the cache."""
    script = """
        import logging, re, runpy, sys, threading
        import numpy as np
        digest_of_code = runpy.run_path(sys.argv[1])["digest_of_code"]  # spares importing torch
        STATE = {"a", "b", "c"}, re.compile("x"), threading.Lock(), logging.getLogger("a"), np.pi
        print(digest_of_code(lambda path: path in {"x", "y", "z"} and np.sum(STATE)))
    """
    module = importlib.import_module("sparselight.datamodules.sources.cache_key")
    command = [sys.executable, "-c", textwrap.dedent(script), module.__file__]
    digests = {
        subprocess.check_output(command, env=os.environ | {"PYTHONHASHSEED": seed}) for seed in "12"
    }
    assert len(digests) == 1


@contextmanager
def full_disks():
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**16, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)


def test_full_disks_are_a_write_error(tmp_path, cache):
    points = np.random.default_rng(0).random((9000, 3))
    np.savez(tmp_path / "a.npz", points=points, label=np.arange(len(points)) % 2)
    data = Scans(tmp_path / "a.npz", cache_dir=cache)
    with pytest.raises(OSError, match="^cannot write .*data.cache_dir"), full_disks():
        data.load()
    assert not list(cache.glob("*"))
