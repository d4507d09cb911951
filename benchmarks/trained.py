"""Times a trained model of scans in each precision. Only training gives a ReLU its true zeros."""

import argparse
from contextlib import ExitStack
from pathlib import Path

from . import earlier_commit
from .timing import medians
from .workers import Worker

_PRECISIONS = {"inference": ("float32", "bfloat16", "int8"), "step": ("float32", "bfloat16")}


def main() -> None:
    # Each worker imports this module again, before it chooses which sparselight it gets.
    from sparselight.ops.cpu.library import active_isa

    parser = argparse.ArgumentParser(prog="python -m benchmarks.trained", description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("scans", type=Path, nargs="+", help="files that together make one batch")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--against", metavar="COMMIT", help="an earlier commit to time as well")
    options = parser.parse_args()
    packages: dict[str, Path | None] = {"": None}
    if options.against:
        packages["earlier "] = earlier_commit.installed(options.against)
    print(f"{active_isa()}, {options.threads} threads, medians of {options.rounds}")
    with ExitStack() as stack:
        workers = {n: stack.enter_context(Worker(p, options.threads)) for n, p in packages.items()}
        for work, precisions in _PRECISIONS.items():
            arguments = ("trained", work, options.model, options.scans)
            contenders = {
                name + precision: worker.prepare(*arguments, precision)
                for name, worker in workers.items()
                for precision in precisions
                if not (name and precision == "int8")
            }
            seconds = medians(contenders, options.rounds)
            for name, own in seconds.items():
                gain = seconds["float32"] / own
                print(f"{work}, {name}: {own * 1e3:.0f} ms, {gain:.2f} times as fast as float32")


if __name__ == "__main__":
    main()
