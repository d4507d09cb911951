import os
import sys
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, settings

from helpers import CUDA_MODE
from sparselight.ops.cpu import library

# As a package, that folder would be mistaken for NVIDIA's `cuda`.
sys.path.append(str(Path(__file__).parent / "cuda"))

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--kernels", help="a folder with another build of the CPU kernels")


def pytest_configure(config):
    config.addinivalue_line("markers", "large: needs about 9 GB of memory")
    config.addinivalue_line(
        "markers", "launcher: slow, since it starts several new Python interpreters or a compiler"
    )
    if folder := config.getoption("--kernels"):
        library.library_path = lambda isa: str(Path(folder).resolve() / f"kernels_{isa}.so")
        library._load.cache_clear()  # asking for the instruction sets loaded the installed baseline
    if CUDA_MODE:
        import cuda_harness

        config.add_cleanup(cuda_harness.use_empty_cache())
        cuda_harness.start()


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture
def small_pieces(monkeypatch):
    """Makes a scan of some thousand points take the way of one with many millions."""
    monkeypatch.setattr("sparselight.datamodules.formats.las._CLOUD_POINTS", 700)
    monkeypatch.setattr("sparselight.datamodules.scans.cells.CELL_POINTS", 150)
    monkeypatch.setattr("sparselight.datamodules.scans.cells._BUCKET_POINTS", 900)
    monkeypatch.setattr("sparselight.datamodules.spool._IN_MEMORY", 1000)
    monkeypatch.setattr("sparselight.prediction.streaming._BUCKET_POINTS", 1100)


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("SPARSELIGHT_TEST_DATA")
    if not folder:
        pytest.skip("SPARSELIGHT_TEST_DATA does not name a folder of real data")
    return Path(folder)
