"""Times reading a long table, beside `numpy.loadtxt`, and many small files. Linux only."""

import argparse
import logging
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import torch

from sparselight.datamodules import read_cloud
from sparselight.datamodules.kinds.shapes import ShapeData

from .memory import megabytes


def write_table(path: Path, rows: int, delimiter: str, header: str = "") -> None:
    """Georeferenced x, y and z, an intensity and a class."""
    generator = np.random.default_rng(0)
    points = generator.uniform(0, 1000, (rows, 3)) + np.array([770_000, 6_277_000, 0])
    table = np.column_stack([points, generator.integers(0, (4000, 8), (rows, 2))])
    np.savetxt(path, table, ["%.3f"] * 3 + ["%d"] * 2, delimiter, header=header, comments="")


def read_with_numpy(path: Path) -> Any:
    is_csv = path.suffix == ".csv"
    return np.loadtxt(path, delimiter="," if is_csv else None, skiprows=int(is_csv))


def seconds_and_megabytes(read: Callable[[Path], Any], path: Path) -> tuple[float, float]:
    logging.disable()
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before, started = megabytes("VmRSS"), time.perf_counter()
    read(path)
    return time.perf_counter() - started, megabytes("VmHWM") - before


def measure_table(path: Path, rows: int, rounds: int) -> None:
    results: dict[Any, list[tuple[float, float]]] = {read_cloud: [], read_with_numpy: []}
    for _ in range(rounds):
        for read, own in results.items():
            with ProcessPoolExecutor(1, get_context("spawn")) as pool:
                own.append(pool.submit(seconds_and_megabytes, read, path).result())
    (ours, peak), (theirs, _) = (map(median, zip(*own, strict=True)) for own in results.values())
    arrays = rows * 5 * 8 / 2**20
    print(
        f"{path.name}, {rows:,} lines: {ours:.2f} s, {ours / theirs:.2f} times numpy.loadtxt's; "
        f"{peak:.0f} MB, {peak / arrays:.1f} times the arrays' size"
    )


def measure_folder(folder: Path, files: int, threads: int) -> None:
    generator = np.random.default_rng(0)
    paths = [folder / "data" / f"class{n % 10}" / f"{n}.txt" for n in range(files)]
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        np.savetxt(path, generator.random((100, 3)), "%.6f")

    def seconds(cache: str, threads: int) -> float:
        torch.set_num_threads(threads)
        started = time.perf_counter()
        ShapeData(folder / "data", cache_dir=folder / cache).load()
        return time.perf_counter() - started

    alone, together, cached = seconds("a", 1), seconds("b", threads), seconds("b", threads)
    print(
        f"{files:,} files of 100 points: {together:.1f} s with {threads} threads, "
        f"{alone / together:.2f} times as fast as with one; {cached:.1f} s from the cache"
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.reading", description=__doc__)
    parser.add_argument("--lines", type=int, default=2_000_000)
    parser.add_argument("--files", type=int, default=20_000)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    logging.disable()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_table(folder / "plain.xyz", options.lines, " ")
        write_table(folder / "headed.csv", options.lines, ",", "x,y,z,intensity,label")
        for table in ("plain.xyz", "headed.csv"):
            measure_table(folder / table, options.lines, options.rounds)
        measure_folder(folder, options.files, options.threads)


if __name__ == "__main__":
    main()
