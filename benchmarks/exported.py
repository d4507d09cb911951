"""usage: python -m benchmarks.exported [SCENE.npy ...] [--threads N] [--rounds N]

Time and memory of exported graphs, beside `optimize_for_inference`. Linux only.

Each contender runs in a new process that imports only what it needs, so the memory is all that a
deployment takes. That is why this file imports nothing large at its top.
"""

import argparse
import re
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

_SHORTEST_SECONDS = 1.0


class Result(NamedTuple):
    seconds: float
    megabytes: float  # the process's peak
    outputs: Any


def _optimized(folder: Path, threads: int, inputs: Any) -> Callable[[], Any]:
    import torch

    import sparselight as sl

    torch.set_num_threads(threads)
    network = sl.load_model(folder / "model.safetensors")
    fast, size = sl.optimize_for_inference(network), network.built_from["spatial_size"]
    coords, features = map(torch.from_numpy, inputs.values())

    def run() -> Any:
        y = fast(sl.SparseTensor(features, coords, size))
        return y.features if isinstance(y, sl.SparseTensor) else y

    return run


def _onnx(folder: Path, threads: int, inputs: Any) -> Callable[[], Any]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(folder / "model.onnx", options)
    return lambda: session.run(None, inputs)[0]


def _program(folder: Path, threads: int, inputs: Any) -> Callable[[], Any]:
    import torch

    torch.set_num_threads(threads)
    module = torch.export.load(folder / "model.pt2").module()
    return torch.no_grad()(lambda: module(*map(torch.from_numpy, inputs.values()))["outputs"])


CONTENDERS = {"optimize_for_inference": _optimized, "ONNX Runtime": _onnx, "torch.export": _program}


def _measure(name: str, folder: Path, threads: int, rounds: int, inputs: Any) -> Result:
    run = CONTENDERS[name](folder, threads, inputs)
    outputs, times = np.asarray(run()), list[float]()
    while len(times) < rounds or sum(times) < _SHORTEST_SECONDS:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    peak = re.findall(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[0]
    return Result(statistics.median(times), int(peak) / 1024, outputs)


def _export(family: str, x: Any, folder: Path) -> float:
    """Write a packaged network in all three forms, and return the seconds that ONNX took."""
    import sparselight as sl
    from sparselight.configs import compose
    from sparselight.datamodules.kinds.inputs import shape_of
    from sparselight.models.storage import write_model

    spec = compose(f"network={family}").network
    network = sl.build_network(spec, num_classes=10, **shape_of(x)._asdict())
    for _ in range(30):  # until the norms' statistics fit, so that all layers show in the outputs
        network(x)
    write_model(folder / "model.safetensors", network.state_dict(), {"network": network.built_from})
    start = time.perf_counter()
    sl.export_onnx(network, folder / "model.onnx")
    seconds = time.perf_counter() - start
    sl.export_program(network, folder / "model.pt2")
    return seconds


def _cases(paths: list[Path]) -> dict[str, dict[str, Any]]:
    """For each network, its inputs by name."""
    import torch

    from sparselight import SparseTensor
    from sparselight.datamodules import Pendigits, StrokeEncoder

    from . import scenes

    torch.manual_seed(0)
    coords = {path.stem: scenes.load(path) for path in paths} or {"generated": scenes.generate()}
    digits = Pendigits(encoder=StrokeEncoder(21, 15, stretch=True))
    batches = {"1 drawing": digits.splits.test[:1], "100 drawings": digits.splits.test[:100]}
    return {
        "vgg": {name: digits.batch_maker()(list(batch)).inputs for name, batch in batches.items()},
        "unet": {name: SparseTensor(torch.randn(len(c), 3), c) for name, c in coords.items()},
    }


def _compare(folder: Path, x: Any, threads: int, rounds: int) -> None:
    inputs, results = {"coords": x.coords.numpy(), "features": x.features.numpy()}, []
    for name in CONTENDERS:
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            results.append(process.submit(_measure, name, folder, threads, rounds, inputs).result())
        own, ours = results[-1], results[0]
        error = np.abs(own.outputs - ours.outputs).max() / np.abs(ours.outputs).max()
        print(
            f"  {name:<24}{1000 * own.seconds:9.2f} ms {own.seconds / ours.seconds:5.1f}x"
            f"{own.megabytes:7.0f} MB   differs by {error:.0e}"
        )


def main() -> None:
    import torch

    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("scenes", nargs="*", type=Path)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    for family, inputs in _cases(options.scenes).items():
        with tempfile.TemporaryDirectory() as name, torch.no_grad():
            seconds = _export(family, [*inputs.values()][-1], Path(name))
            print(f"{family} was written as ONNX in {seconds:.0f} s")
            for title, x in inputs.items():
                print(f"{family}, {title}, {len(x.coords):,} sites")
                _compare(Path(name), x, options.threads, options.rounds)


if __name__ == "__main__":
    main()
