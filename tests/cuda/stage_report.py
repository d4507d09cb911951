"""The report of `run_on_gpu.py`, in Markdown."""

import os
import platform
import shutil
import subprocess
from importlib import metadata

from stage_process import CORES

PACKAGES = ("sparselight", "torch", "pytorch-lightning", "cuda-bindings", "triton")
MOST_CHARACTERS = 200_000  # of one stage's output


def describe_machine(gpu):
    facts = {"GPU": gpu}
    if shutil.which("nvidia-smi"):
        query = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
        facts["Driver"] = subprocess.run(query, capture_output=True, text=True).stdout.split("\n")[
            0
        ]
    facts["CPU"] = f"{platform.machine()}, {CORES} cores"
    facts["Python"] = platform.python_version()
    for package in PACKAGES:
        try:
            facts[package] = metadata.version(package)
        except metadata.PackageNotFoundError:
            facts[package] = "not installed"
    return "\n".join(f"- {name}: {value}" for name, value in facts.items())


def summary(results):
    rows = [
        f"| {name} | {result.status} | {result.seconds:.0f} |" for name, result in results.items()
    ]
    return "\n".join(["| Stage | Result | Seconds |", "|---|---|---|", *rows])


def write(path, machine, results):
    parts = ["# sparselight's CUDA backend", machine, summary(results)]
    for name, result in results.items():
        if result.output:
            parts += [f"## {name}: {result.status}", f"````text\n{_shortened(result.output)}\n````"]
    # Whenever the runner is killed, a whole report is left.
    draft = path.with_name(f"{path.name}.draft")
    draft.write_text("\n\n".join(parts) + "\n", encoding="utf-8")
    os.replace(draft, path)


def _shortened(output):
    """The first failures are the cause of the later ones, and the end has the totals."""
    output, half = output.strip("\n"), MOST_CHARACTERS // 2
    if len(output) <= MOST_CHARACTERS:
        return output
    return f"{output[:half]}\n[{len(output) - 2 * half:,} characters left out]\n{output[-half:]}"
