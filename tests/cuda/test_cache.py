"""The cache of compiled kernels, with the real NVRTC."""

import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest
import torch

from helpers import CUDA_MODE
from sparselight.ops.cuda import cache, compiler
from sparselight.ops.cuda.variants import Variant

pytestmark = pytest.mark.skipif(
    bool(CUDA_MODE) or not torch.version.cuda, reason="runs once, on a CUDA build of torch"
)

SMALL = Variant("local_response")
ELF = b"\x7fELF"


@pytest.fixture(autouse=True)
def compilations(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    with mock.patch.object(compiler, "compile_variant", wraps=compiler.compile_variant) as spy:
        yield spy


def test_an_entry_serves_one_source_variant_architecture_and_compiler(compilations, monkeypatch):
    image = compiler.image_of(SMALL, 80)
    assert image.startswith(ELF)
    assert compiler.image_of(SMALL, 80) == image
    assert compilations.call_count == 1
    assert compiler.image_of(SMALL, 90) != image
    assert compiler.image_of(SMALL._replace(dtype=torch.float16), 80) != image
    edited = [*compiler.read_sources(SMALL.family), (b"new.cuh", b"// new")]
    monkeypatch.setattr(compiler, "read_sources", lambda family: edited)
    compiler.image_of(SMALL, 80)
    monkeypatch.setattr(compiler, "nvrtc_version", lambda: "99.0")
    compiler.image_of(SMALL, 80)
    assert compilations.call_count == 5


@pytest.mark.parametrize("length", [0, 10, 32, -1])
def test_a_truncated_entry_is_replaced(compilations, length):
    image = compiler.image_of(SMALL, 80)
    (entry,) = cache.folder().iterdir()
    entry.write_bytes(entry.read_bytes()[:length])
    assert compiler.image_of(SMALL, 80) == compiler.image_of(SMALL, 80) == image
    assert compilations.call_count == 2


@pytest.mark.parametrize("home", ["read-only", "a file", "missing"])
def test_a_home_that_cannot_be_written(tmp_path, monkeypatch, compilations, home):
    monkeypatch.delenv("XDG_CACHE_HOME")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    if home == "a file":
        (tmp_path / "home").touch()
    elif home == "missing":
        monkeypatch.setattr(Path, "home", mock.Mock(side_effect=RuntimeError))
    else:  # permissions would not stop root
        monkeypatch.setattr(Path, "write_bytes", mock.Mock(side_effect=PermissionError))
    assert compiler.image_of(SMALL, 80) == compiler.image_of(SMALL, 80)
    assert compilations.call_count == 2


def test_processes_that_write_one_entry_at_once_always_read_a_whole_one():
    code = f"""
import runpy, sys
cache = runpy.run_path({cache.__file__!r})
for _ in range(100):
    cache["write"]("key", sys.argv[1].encode() * 200_000)
    assert cache["read"]("key") in [letter * 200_000 for letter in (b"a", b"b", b"c")]
"""
    writers = [subprocess.Popen([sys.executable, "-c", code, letter]) for letter in "abc"]
    assert [writer.wait() for writer in writers] == [0, 0, 0]
    assert len(list(cache.folder().iterdir())) == 1


def test_a_gpu_newer_than_the_compiler_gets_ptx():
    image = compiler.image_of(SMALL, 990)
    assert b".entry respond" in image
    assert image.endswith(b"\0")


def test_an_error_carries_the_compilers_log():
    with pytest.raises(RuntimeError, match='(?s)NVRTC failed.*"int8" is undefined'):
        compiler.image_of(SMALL._replace(dtype=torch.int8), 80)
