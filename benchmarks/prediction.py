"""Times `predict` on one large LAZ file, beside copying that file through laspy. Linux only.

The scan is tiled from the LAS or LAZ files of a folder. Each job is a new process.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

from sparselight.ops.cpu.library import active_isa

from .large_scans import write_tiled
from .timing import medians

_COPY = """
import sys, laspy
with laspy.open(sys.argv[1]) as source, laspy.open(sys.argv[2], "w", header=source.header) as copy:
    for points in source.chunk_iterator(1_000_000):
        copy.write_points(points)
"""


def python(*words: Any, **options: Any) -> str:
    command = [sys.executable, *map(str, words)]
    done = subprocess.run(command, capture_output=True, text=True, check=True, **options)
    return str(done.stdout)


def print_parts(words: list[str]) -> None:
    """Say where one core's time goes, and so how much more cores can gain at most."""
    on_one_core = partial(os.sched_setaffinity, 0, [min(os.sched_getaffinity(0))])
    printed = python("-m", "benchmarks.prediction_parts", *words, preexec_fn=on_one_core)
    parts: dict[str, float] = json.loads(printed.splitlines()[-1])
    total, network, codec = sum(parts.values()), parts["network"], parts["codec"]
    print("On one core:", ", ".join(f"{name} {own:.1f} s" for name, own in parts.items()))
    print(f"Serial: {1 - (network + codec) / total:.0%} of {total:.1f} s")
    # The next tile is prepared while the last is predicted, so the slower of the two counts.
    tiles = max(parts["preparing tiles"], network / 16 + parts["decoding"])
    least = parts["imports"] + parts["sorting and writing"] + codec / 16 + tiles
    print(f"On 16 cores: at least {least:.1f} s, so at most {total / least:.1f} times as fast")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.prediction", description=__doc__)
    parser.add_argument("folder", type=Path, help="of classified tiles")
    parser.add_argument("model", type=Path, help="one that was trained on such tiles")
    parser.add_argument("--points", type=int, default=7_000_000)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        scan, output = Path(folder, "scan.laz"), Path(folder, "output.laz")
        write_tiled(sorted(options.folder.glob("*.la[sz]")), scan, options.points)
        words = ["predict", f"model={options.model}", f"input={scan}", f"output={output}"]
        words += ["overwrite=true", "device=cpu"]
        jobs = {"laspy's copy": partial(python, "-c", _COPY, scan, output)}
        for precision in ("float32", "int8"):
            jobs[precision] = partial(python, "-m", "sparselight", *words, f"precision={precision}")
        seconds = medians(jobs, options.rounds)
        print(f"{options.points:,} points, {active_isa()}, medians of {options.rounds}")
        for name, own in seconds.items():
            print(f"{name}: {own:.1f} s, {own / seconds[next(iter(jobs))]:.2f} times the copy")
        print_parts(words)


if __name__ == "__main__":
    main()
