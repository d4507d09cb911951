"""Runs `sanitizer_workload.py` under each of compute-sanitizer's tools."""

import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from stage_process import is_tiny, skip

HERE = Path(__file__).parent
FINISHED = "The workload has finished."

TOOLS = {
    # The padding keeps an overrun from landing in the next tensor.
    "memcheck": ["--padding=256"],
    # It is by far the slowest, so it leaves out torch's kernels, whose names alone are mangled.
    "racecheck": ["--kernel-name-exclude=kernel_substring=_Z"],
    "initcheck": [],
}
OPTIONS = [
    "--error-exitcode=1",
    "--print-limit=20",
    "--show-backtrace=device",
    "--launch-timeout=0",  # importing torch may outlast the default
    "--report-api-errors=no",  # torch probes with calls that fail, and our launcher checks its own
]
CLEAN_SUMMARY = re.compile(
    r"ERROR SUMMARY: 0 errors|RACECHECK SUMMARY: 0 hazards displayed \(0 errors"
)


def find_sanitizer():
    if os.environ.get("SPARSELIGHT_TEST_CUDA") == "emulator":
        return [sys.executable, HERE / "sanitizer_stand_in.py"]
    toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "bin")
    found = shutil.which("compute-sanitizer") or shutil.which("compute-sanitizer", path=toolkit)
    if found is None:
        skip(
            "compute-sanitizer",
            "the CUDA toolkit, or conda install -c conda-forge cuda-sanitizer-api",
        )
    return [found]


def is_clean(tool, sanitizer, workload):
    # Torch's allocator would hide a tensor's ends, and hand out memory that was written before.
    environment = os.environ | {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
    command = [*sanitizer, f"--tool={tool}", *OPTIONS, *TOOLS[tool], *workload]
    output = ""
    with subprocess.Popen(
        command, env=environment, stdout=subprocess.PIPE, text=True, errors="replace"
    ) as process:
        for line in process.stdout:
            output += line
            sys.stdout.write(f"{tool}: {line}")
    # A workload that died early has no errors either.
    clean = process.returncode == 0 and FINISHED in output and bool(CLEAN_SUMMARY.search(output))
    sys.stdout.write(
        f"{tool}: {'clean' if clean else f'FAILED, with status {process.returncode}'}\n"
    )
    return clean


def main(tiny):
    workload = [sys.executable, HERE / "sanitizer_workload.py", *["--tiny"] * tiny]
    check = partial(is_clean, sanitizer=find_sanitizer(), workload=workload)
    with ThreadPoolExecutor(len(TOOLS)) as pool:
        return int(not all(list(pool.map(check, TOOLS))))


if __name__ == "__main__":
    sys.exit(main(is_tiny()))
