"""Tests and times the installed sparselight on this machine's GPU, and writes a report as it goes.

  tests       the operator tests, with their tensors on the GPU
  fits        short fits of each task, then evaluate and predict, against the CPU's results
  sanitizer   compute-sanitizer's memcheck, racecheck and initcheck
  speed       kernel times, and a U-Net step beside plain PyTorch, cuBLAS and spconv
  search      a search over the variants, which prints a better table

The variants are compiled first. Each stage is a process of its own, and is stopped before eight
minutes. The exit status is 1 if any fails; a stage that lacks a tool is skipped.
"""

import argparse
import os
import resource
import signal
import sys
import tempfile
from pathlib import Path

import stage_report
from stage_process import CACHE_VARIABLE, Result, run_stage

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
STAGE_SECONDS = 460

# Python's arguments. The benchmarks also take the scene.
COMPILE = [HERE / "stage_compile.py"]
CHECKS = {name: [HERE / f"stage_{name}.py"] for name in ("tests", "fits", "sanitizer")}
BENCHMARKS = {"speed": ["-m", "benchmarks.gpu"], "search": ["-m", "benchmarks.gpu_search"]}


def parse(words):
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("stages", nargs="*", metavar="STAGE", help="by default, all")
    add(
        "--report",
        type=Path,
        default=ROOT / "build/gpu-report.md",
        metavar="FILE",
        help="by default, build/gpu-report.md",
    )
    add("--scene", type=Path, metavar="NPY", help="[N, 3] coordinates; by default, generated ones")
    add("--tiny", action="store_true", help="a short rehearsal; without a GPU, in the emulator")
    arguments = parser.parse_intermixed_args(words)
    known = [*CHECKS, *BENCHMARKS]
    for name in arguments.stages:
        if name not in known:
            parser.error(f"unknown stage {name!r}; expected {', '.join(known)}")
    if arguments.scene and not arguments.scene.is_file():
        parser.error(f"--scene: {arguments.scene} is not a file")
    arguments.stages = arguments.stages or known
    return arguments


def commands_of(arguments):
    scene = [arguments.scene.resolve()] if arguments.scene else []
    known = CHECKS | {name: [*words, *scene] for name, words in BENCHMARKS.items()}
    chosen = {"compile": COMPILE} | {name: known[name] for name in arguments.stages}
    options = ["--tiny"] if arguments.tiny else []
    return {name: [sys.executable, *words, *options] for name, words in chosen.items()}


def find_gpu():
    """Its description, or None."""
    if os.environ.get("SPARSELIGHT_TEST_CUDA") == "emulator":
        return None
    import torch

    if not torch.cuda.is_available():
        return None
    gpu = torch.cuda.get_device_properties(0)
    return (
        f"{gpu.name}, sm_{gpu.major}{gpu.minor}, {gpu.multi_processor_count} multiprocessors, "
        f"{gpu.total_memory / 2**30:.0f} GiB, CUDA {torch.version.cuda}"
    )


def run_stages(commands, environment, report, machine, limit=STAGE_SECONDS):
    """Returns the exit status."""
    results = {name: Result() for name in commands}
    report.parent.mkdir(parents=True, exist_ok=True)

    def show(text):
        stage_report.write(report, machine, results)
        print(text, end="", flush=True)

    environment = environment | {"PYTHONUNBUFFERED": "1", "PYTHONFAULTHANDLER": "1"}
    show(f"{machine}\n")
    try:
        for name, command in commands.items():
            show(f"\n## {name}\n\n")
            run_stage(command, limit, results[name], show, cwd=ROOT, env=environment)
    finally:
        show(f"\n{stage_report.summary(results)}\n\nThe report is in {report}\n")
    return int(any(result.is_failure for result in results.values()))


def main(words=None):
    arguments, gpu = parse(words), find_gpu()
    if not (gpu or arguments.tiny):
        return "torch finds no GPU; --tiny rehearses the stages without one"
    machine = stage_report.describe_machine(gpu or "none; the emulator and the CPU stand in")
    if arguments.tiny:
        machine += "\n- This is a rehearsal with --tiny, whose times mean nothing"
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a stopped stage would dump its memory
    for number in (signal.SIGTERM, signal.SIGHUP):  # these do not reach the stage by themselves
        signal.signal(number, lambda number, frame: sys.exit(128 + number))
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {
            "SPARSELIGHT_TEST_CUDA": "gpu" if gpu else "emulator",
            "SPARSELIGHT_CUDA_STRICT": "1",
            "XDG_CACHE_HOME": cache,
            CACHE_VARIABLE: cache,
        }
        return run_stages(commands_of(arguments), environment, arguments.report, machine)


if __name__ == "__main__":
    sys.exit(main())
