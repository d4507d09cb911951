"""Memory and time of training on, scoring and predicting small and large scans. Linux only.

Each scan is one LAZ file, tiled from the LAS or LAZ files of a folder. Each job runs in a new
process, as a user's command does, and the memory is that process's resident peak.
"""

import argparse
import contextlib
import io
import itertools
import logging
import math
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import laspy
import numpy as np
import torch

import sparselight as sl
from sparselight.cli import main as command

from .memory import megabytes

_STEPS = 20  # of training
_SEAM = 2.0  # the width of the band along a tile's edge, in the data's units


def write_tiled(sources: Sequence[Path], path: Path, count: int) -> None:
    """A square of copies. The sources must be alike in format, in scale and in size."""
    tiles = [laspy.read(source) for source in sources]
    side = max(int(np.ptp(tile.points.array[axis])) for tile in tiles for axis in "XY")
    columns = math.ceil(math.sqrt(count / np.mean([len(tile.points) for tile in tiles])))
    with laspy.open(path, "w", header=tiles[0].header) as writer:
        for place in itertools.count():
            if (left := count - writer.header.point_count) == 0:
                return
            rows = tiles[place % len(tiles)].points.array[:left].copy()
            for axis, step in zip("XY", divmod(place, columns), strict=True):
                rows[axis] += step * side - rows[axis].min() + tiles[0].points.array[axis].min()
            writer.write_points(laspy.PackedPointRecord(rows, tiles[0].point_format))


def in_new_process(job: Callable[..., Any], *arguments: Any) -> tuple[Any, float, float]:
    """The job's result, its seconds and the process's peak in megabytes."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(_measured, job, *arguments).result()


def _measured(job: Callable[..., Any], *arguments: Any) -> tuple[Any, float, float]:
    logging.disable()
    started = time.perf_counter()
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        result = job(*arguments)
    return result, time.perf_counter() - started, megabytes("VmHWM")


def data_of(model: Path, scan: Path) -> Any:
    settings = {"path": scan, "cache_dir": scan.parent / "cache", "crop_size": 30.0}
    return sl.Predictor(model, settings=settings | {"crops_per_scan": 400, "batch_size": 4}).data


def parse(model: Path, scan: Path) -> None:
    data_of(model, scan).load()


def time_steps(model: Path, scan: Path) -> tuple[float, float, float]:
    """Seconds in a step: to read its crops, to transform and voxelize them, and in the network."""
    data, network = data_of(model, scan), sl.load_model(model).train()
    optimizer, collate = torch.optim.AdamW(network.parameters()), data.batch_maker(augment=True)
    torch.manual_seed(0)
    laps = []
    for _ in range(5 * _STEPS):
        times = [time.perf_counter()]
        crops = [data.splits.train[0] for _ in range(data.batch_size)]
        times.append(time.perf_counter())
        inputs, targets, inverse, _ = collate(crops)
        times.append(time.perf_counter())
        logits = network(inputs).features[inverse]
        torch.nn.functional.cross_entropy(
            logits, targets["label"].values, ignore_index=-1
        ).backward()
        optimizer.step()
        optimizer.zero_grad()
        laps.append(np.diff([*times, time.perf_counter()]))
    reading, preparing, learning = np.mean(laps[5:], axis=0)
    return reading, preparing, learning


def agreement(model: Path, scan: Path, tile_points: int | None) -> tuple[int, float, float]:
    """The tiles, and the share of labels that are the whole scan's: of all, and along the edges."""
    tiled = sl.Predictor(model, settings={"tile_points": tile_points} if tile_points else None)
    given = tiled.data.input_from_file(scan)
    ((_, result),) = tiled.stream([given])
    is_same = result.labels == sl.Predictor(model, settings={"tile_points": 10**9})(scan).labels
    at_seams = []
    for tile in given.samples:
        flat, rows = tile.points[tile.rows >= 0, :2], tile.rows[tile.rows >= 0]
        to_edge = np.minimum(flat - flat.min(axis=0), flat.max(axis=0) - flat).min(axis=1)
        at_seams.append(is_same[rows[to_edge < _SEAM]])
    return len(given.samples), is_same.mean(), np.concatenate(at_seams).mean()


def jobs_for(model: Path, scan: Path) -> dict[str, tuple[Any, ...]]:
    data = [f"model={model}", f"data.path={scan}", f"data.cache_dir={scan.parent / 'cache'}"]
    brief = [f"trainer.max_steps={_STEPS}", "trainer.max_epochs=1", "test=false"]
    brief += [f"trainer.limit_train_batches={_STEPS}", f"hydra.run.dir={scan.with_suffix('')}"]
    output = [f"input={scan}", f"output={scan.with_suffix('.out.laz')}", "field=classification"]
    return {
        "parse": (parse, model, scan),
        "train": (command, ["train", "experiment=scans", *data, *brief]),
        "evaluate": (command, ["evaluate", *data]),
        "predict": (command, ["predict", f"model={model}", *output]),
    }


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.large_scans", description=__doc__)
    parser.add_argument("folder", type=Path, help="of classified tiles")
    parser.add_argument("model", type=Path, help="one that was trained on such tiles")
    parser.add_argument("--points", type=int, nargs=2, default=[4_000_000, 40_000_000])
    parser.add_argument("--tile-points", type=int, help="for the agreement; by default as usual")
    options = parser.parse_args()
    small, large = options.points
    with tempfile.TemporaryDirectory() as folder:
        scans = [Path(folder, f"{count}.laz") for count in options.points]
        for scan, count in zip(scans, options.points, strict=True):
            write_tiled(sorted(options.folder.glob("*.la[sz]")), scan, count)
        print(f"| Job | {small:,} points | {large:,} points | Time | Memory | Points a second |")
        print("|---" * 6 + "|")
        jobs = [jobs_for(options.model, scan) for scan in scans]
        for name in jobs[0]:
            (_, short, less), (_, long, more) = (in_new_process(*own[name]) for own in jobs)
            cells = [f"{short:.0f} s, {less:,.0f} MB", f"{long:.0f} s, {more:,.0f} MB"]
            cells += [f"{long / short:.1f} times", f"{more / less:.2f} times"]
            cells.append("" if name == "train" else f"{round(large / long, -3):,.0f}")
            print(f"| {name} | {' | '.join(cells)} |", flush=True)
        for scan, count in zip(scans, options.points, strict=True):
            parts = in_new_process(time_steps, options.model, scan)[0]
            shares = [f"{part * 1e3:.1f} ms ({part / sum(parts):.0%})" for part in parts]
            words = "loading crops {}, transforms and voxels {}, network {}".format(*shares)
            print(f"A step at {count:,} points: {words}", flush=True)
        tiles, overall, at_seams = in_new_process(
            agreement, options.model, scans[0], options.tile_points
        )[0]
        print(f"{tiles} tiles agree with the whole on {overall:.3%}; at edges on {at_seams:.3%}")


if __name__ == "__main__":
    main()
