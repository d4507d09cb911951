import gc
import os
import sys
from contextlib import nullcontext
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, Phase, settings

from helpers import CUDA_MODE, DEVICE
from sparselight.ops.cpu import library

# As a package, that folder would be mistaken for NVIDIA's `cuda`.
sys.path.append(str(Path(__file__).parent / "cuda"))

# `run_on_gpu.py` sets it, also in a rehearsal, and has compiled the kernels into it.
SHARED_CACHE = os.environ.get("SPARSELIGHT_TEST_CACHE")

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=list(HealthCheck),
    # Shrinking one failure could take all the time that the GPU's tests have.
    phases=[Phase.explicit, Phase.generate] if CUDA_MODE == "gpu" else list(Phase),
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--kernels", help="a folder with another build of the CPU kernels")


def pytest_configure(config):
    config.addinivalue_line("markers", "large: needs about 9 GB of memory")
    config.addinivalue_line(
        "markers", "slow: makes whole runs, starts interpreters or a compiler, or is large"
    )
    config.addinivalue_line("markers", "cpu_tensors: its tensors stay on the CPU beside a GPU")
    if folder := config.getoption("--kernels"):
        library.library_path = lambda isa: str(Path(folder).resolve() / f"kernels_{isa}.so")
        library._load.cache_clear()  # asking for the instruction sets loaded the installed baseline
    if CUDA_MODE:
        import cuda_harness

        if not SHARED_CACHE:
            config.add_cleanup(cuda_harness.use_empty_cache())
        cuda_harness.start()


def pytest_collection_finish():
    gc.freeze()  # what the imports made stays, and searching it for cycles is slow


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def _shared_kernels(_own_cache_folder, monkeypatch):
    if SHARED_CACHE:
        monkeypatch.setenv("XDG_CACHE_HOME", SHARED_CACHE)


@pytest.fixture(autouse=CUDA_MODE == "gpu" or bool(SHARED_CACHE))
def _inputs_on_the_gpu(request):
    """For the tests that are written for any backend. The others place their own tensors."""
    from cuda_harness import exit_if_the_gpu_is_lost
    from gpu_inputs import InputsOn

    for_any_backend = request.path.parent.name == "ops" or hasattr(request.module, "engine")
    is_moved = for_any_backend and not request.node.get_closest_marker("cpu_tensors")
    with InputsOn(DEVICE) if is_moved else nullcontext():
        yield
    if CUDA_MODE == "gpu":
        exit_if_the_gpu_is_lost()


@pytest.fixture
def small_pieces(monkeypatch):
    """Makes a scan of some thousand points take the way of one with many millions."""
    monkeypatch.setattr("sparselight.datamodules.formats.las.reading._CLOUD_POINTS", 700)
    monkeypatch.setattr("sparselight.datamodules.scans.cells.CELL_POINTS", 150)
    monkeypatch.setattr("sparselight.datamodules.scans.cells._BUCKET_POINTS", 900)
    monkeypatch.setattr("sparselight.datamodules.core.spool._IN_MEMORY", 1000)
    monkeypatch.setattr("sparselight.prediction.scans.streaming._BUCKET_POINTS", 1100)


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("SPARSELIGHT_TEST_DATA")
    if not folder:
        pytest.skip("SPARSELIGHT_TEST_DATA does not name a folder of real data")
    return Path(folder)
