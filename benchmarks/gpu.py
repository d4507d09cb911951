"""Measures the default U-Net on a GPU.

It prints where a training step's time goes, how often the step waits for the GPU, inference with
and without a CUDA graph, and the step beside plain PyTorch, cuBLAS and any installed spconv.
"""

import argparse
import copy
import importlib.util
import sys
import traceback
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

import sparselight as sl
from sparselight.utils.table import format_table

from . import gpu_probes as probes
from . import scenes
from .contenders import Contender, Plain, Spconv, SpconvTriton
from .gpu_steps import PRECISIONS, TrainingStep, Workload, dense_products, float32_as
from .timing import agree

RIVALS = {"spconv": Spconv, "spconv-triton": SpconvTriton}

# Against plain PyTorch in float32, as a share of the norm. On the CPU float16 is up to 7e-3 off,
# and float32 2e-5. TF32 has as many digits as float16.
TOLERANCES = {"float16": 3e-2, "tf32": 3e-2, "float32": 1e-3}

_LISTED_KERNELS = 20


class Effort(NamedTuple):
    calls: int  # in a turn, and under the profiler
    rounds: int


def show_kernels(work: Workload, effort: Effort, precision: str) -> None:
    step = TrainingStep(work, Contender, precision)
    _require_agreement(step, _expected(work))
    times = defaultdict(list)
    for kernel in probes.kernels_of(step, work.device, effort.calls):
        times[kernel.name].append(kernel.end - kernel.start)
    rows = [("Kernel", "Launches", "Total us", "Longest us")]
    for name in sorted(times, key=lambda name: -sum(times[name]))[:_LISTED_KERNELS]:
        launches, total = len(times[name]) // effort.calls, sum(times[name]) / effort.calls
        rows.append((name[:70], str(launches), f"{total:.0f}", f"{max(times[name]):.0f}"))
    print(format_table(rows))


def show_synchronisations(work: Workload, effort: Effort, precision: str) -> None:
    step = TrainingStep(work, Contender, precision)
    step()  # a variant's first use waits too
    batch = work.sparse_input().cpu()
    batch = batch.pin_memory() if work.device.type == "cuda" else batch

    def from_the_host() -> Tensor:
        features: Tensor = step.model.network(batch.to(work.device, non_blocking=True)).features
        return features

    steps: dict[str, probes.Work] = {
        "coordinates on the GPU": step,
        "a pinned batch on the host": partial(step.train, from_the_host),
    }
    for name, run in steps.items():
        places = probes.synchronisations(run, work.device)
        print(f"From {name}: {places.total()}")
        for place, count in places.most_common():
            print(f"{count:5}  {place}")


@torch.no_grad()
def show_inference(work: Workload, effort: Effort, precision: str) -> None:
    network = copy.deepcopy(work.network).eval()
    x = sl.plan(network, work.sparse_input())

    def eager() -> Tensor:
        with work.autocast(precision):
            features: Tensor = network(x).features
        return features

    replay = probes.captured(eager, work.device)
    x.features.neg_()  # a graph that missed a kernel would go on giving its old result
    if not agree([replay().float()], [eager().float()]):
        raise ValueError("the CUDA graph's result differs from the eager one")
    times = probes.milliseconds({"eager": eager, "CUDA graph": replay}, work.device, *effort)
    print(_listed(times))


def show_contenders(work: Workload, effort: Effort, precision: str) -> None:
    expected = _expected(work)
    steps: dict[str, probes.Work] = {}
    for name, kind in ({"sparselight": Contender, "plain PyTorch": Plain} | RIVALS).items():
        if name in RIVALS and not importlib.util.find_spec(RIVALS[name].package):
            print(f"{name} is skipped, since it is missing. To get it: {RIVALS[name].install}")
            continue
        try:
            step = TrainingStep(work, kind, precision)
            _require_agreement(step, expected)
            steps[name] = step
        except Exception as error:
            if name not in RIVALS:
                raise
            print(f"{name} is left out: {error!r:.300}")  # it may be built for another GPU
    steps["cuBLAS, products alone"] = dense_products(work, precision)
    times = probes.milliseconds(steps, work.device, *effort)
    print(_listed(times), flush=True)  # now, in case the profiler fails
    # The profiler slows the host, so the share is of the time that was measured without it.
    rows = [("", "Step ms", "GPU busy ms", "Busy share", "Launches")]
    for name, run in steps.items():
        kernels = probes.kernels_of(run, work.device, effort.calls)
        time, busy = times[name], probes.busy_milliseconds(kernels) / effort.calls
        launches = len(kernels) // effort.calls
        rows.append((name, f"{time:.2f}", f"{busy:.2f}", f"{busy / time:.0%}", str(launches)))
    print(format_table(rows))


def _listed(times: dict[str, float]) -> str:
    return "; ".join(f"{name} {time:.2f} ms" for name, time in times.items())


def _expected(work: Workload) -> list[Tensor]:
    with float32_as("float32"):
        return TrainingStep(work, Plain, "float32").results()


def _require_agreement(step: TrainingStep, expected: Sequence[Tensor]) -> None:
    actual = step.results()
    if not agree(actual, expected, TOLERANCES[step.precision]):
        output, grads = ((a - b).norm() / b.norm() for a, b in zip(actual, expected, strict=True))
        raise ValueError(
            f"it differs from plain PyTorch in float32 by {output:.2g} in the output "
            f"and {grads:.2g} in the gradients"
        )


# The rivals come last, since they may spend minutes tuning themselves, or crash.
PARTS = [
    ("The longest kernels of a training step", show_kernels, PRECISIONS),
    ("Synchronisations in a training step", show_synchronisations, PRECISIONS[:1]),
    ("Inference on planned sites", show_inference, PRECISIONS),
    ("A training step on new coordinates", show_contenders, PRECISIONS),
]


def main(words: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scene", nargs="?", type=Path, help="an .npy file of [N, 3] coordinates")
    parser.add_argument("overrides", nargs="*", help="such as network.widths=[64,128]")
    parser.add_argument("--batch", type=int, default=1, help="copies of the scene in a step")
    parser.add_argument("--precision", nargs="+", choices=PRECISIONS, default=PRECISIONS)
    parser.add_argument("--tiny", action="store_true", help="a rehearsal, which needs no GPU")
    arguments = parser.parse_args(words)
    has_gpu = torch.cuda.is_available()
    if not (has_gpu or arguments.tiny):
        raise SystemExit("torch finds no GPU; --tiny rehearses on the CPU")
    device = torch.device("cuda", 0) if has_gpu else torch.device("cpu")
    coords = scenes.load(arguments.scene) if arguments.scene else scenes.generate()
    coords = scenes.repeat(coords, arguments.batch)
    if arguments.tiny:
        work = Workload(coords[:300], device, "network.widths=[8,16]", "network.depth=1")
        effort = Effort(calls=1, rounds=1)
    else:
        work, effort = Workload(coords, device, *arguments.overrides), Effort(calls=4, rounds=7)
    print(f"{len(work.coords):,} sites on {torch.cuda.get_device_name() if has_gpu else 'the CPU'}")
    failed = False
    for title, show, precisions in PARTS:
        for precision in (name for name in precisions if name in arguments.precision):
            print(f"\n{title}, in {precision}", flush=True)
            try:
                with float32_as(precision):
                    show(work, effort, precision)
            except Exception:  # the other parts may still tell something
                traceback.print_exc()
                failed = True
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
