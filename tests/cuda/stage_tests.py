"""The operator tests, in parallel. `tests/conftest.py` puts their tensors on the GPU."""

import importlib.util
import os
import sys

from stage_process import CORES, is_tiny, skip

TESTS = ["tests/ops", "tests/cuda", "tests/nn/test_fusion.py"]
TINY_TESTS = [*TESTS, "-k", "test_selection"]
MOST_WORKERS = 8  # they take turns on one GPU, so more gain little


class PrintFailures:
    """A pytest plugin. Pytest itself prints them at its end, which a stopped run never reaches."""

    def pytest_runtest_logreport(self, report):
        if report.failed:
            print(f"\nFAILED {report.nodeid}\n{report.longreprtext}\n{report.capstderr}")

    pytest_collectreport = pytest_runtest_logreport


def main(tests):
    for package in ("pytest", "hypothesis"):
        if importlib.util.find_spec(package) is None:
            skip(package, f"pip install {package}")
    import pytest

    options = ["-q", "-m", "not large", "--tb=short", "--no-summary", "-p", "no:cacheprovider"]
    options += ["--capture=sys", "--continue-on-collection-errors"]
    if importlib.util.find_spec("xdist"):
        os.environ.setdefault("OMP_NUM_THREADS", "1")  # or the workers fight over the cores
        options += ["-n", str(min(CORES, MOST_WORKERS)), "--dist", "worksteal"]
    else:
        print("The tests run one by one. To run them in parallel: pip install pytest-xdist")
    return pytest.main([*options, *tests], plugins=[PrintFailures()])


if __name__ == "__main__":
    sys.exit(main(TINY_TESTS if is_tiny() else TESTS))
