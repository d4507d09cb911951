"""Time and memory of finding the objects of small and large scans, against segmenting them.

Each scan is one LAZ file, tiled from the LAS or LAZ files of a folder. The segmentation is by the
same network, without the grouping. Each job runs in a new process. Linux only.
"""

import argparse
import tempfile
from pathlib import Path

import laspy
import numpy as np

from sparselight.cli import main as command
from sparselight.datamodules.core.samples import Array
from sparselight.models.storage import read_model, write_model
from sparselight.prediction.objects.matching import Matching

from .large_scans import in_new_process, write_tiled


def write_segmenter(model: Path, path: Path) -> None:
    """Copy a model, so that it gives only its classes."""
    weights, description = read_model(model)
    classes = {"type": "classes", "names": description["classes"], "per_point": True}
    write_model(path, weights, description | {"decoder": classes, "heads": {"offset": None}})


def predict(model: Path, source: Path, output: Path, *more: str) -> tuple[float, float]:
    words = ["predict", f"model={model}", f"input={source}", f"output={output}", *more]
    return in_new_process(command, words)[1:]


def f1_between(one: Array, other: Array) -> float:
    matching = Matching(one.astype(np.int64), other.astype(np.int64), np.ones(len(one)))
    return float(2 * matching.is_found.sum() / (len(matching.true) + len(matching.found)))


def agreements(model: Path, scan: Path, tiled: Path) -> tuple[float, float]:
    """Compare the whole scan's objects with those of its tiles, and of nine files cut from it."""
    whole, parts, written = (scan.with_name(name) for name in ("whole.laz", "parts", "written"))
    predict(model, scan, whole, f"data.tile_points={10**9}")
    las = laspy.read(scan)
    column, row = (np.digitize(own, np.quantile(own, (0.3, 0.7))) for own in (las.X, las.Y))
    rows = [np.flatnonzero(3 * column + row == number) for number in range(9)]
    parts.mkdir()
    for number, own in enumerate(rows):
        las[own].write(parts / f"{number}.laz")
    predict(model, parts, written)
    joined = np.zeros(len(las.points), np.int64)
    for number, own in enumerate(rows):
        joined[own] = laspy.read(written / f"{number}.laz")["instance"]
    expected = laspy.read(whole)["instance"]
    return f1_between(expected, laspy.read(tiled)["instance"]), f1_between(expected, joined)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.large_objects", description=__doc__)
    parser.add_argument("folder", type=Path, help="of scans with objects")
    parser.add_argument("model", type=Path, help="one that finds such objects")
    parser.add_argument("--points", type=int, nargs=2, default=[4_000_000, 40_000_000])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder, scans = Path(name), [Path(name, f"{count}.laz") for count in options.points]
        write_segmenter(options.model, segmenter := folder / "segmenter.safetensors")
        print("| Points | Objects | Segmentation | Objects and their table | Time |")
        print("|---" * 5 + "|")
        peaks = []
        for scan, count in zip(scans, options.points, strict=True):
            write_tiled(sorted(options.folder.glob("*.la[sz]")), scan, count)
            table = scan.with_suffix(".csv")
            plain = predict(segmenter, scan, scan.with_suffix(".classes.laz"))
            own = predict(options.model, scan, scan.with_suffix(".out.laz"), f"objects={table}")
            cells = [f"{count:,}", f"{len(table.read_text().splitlines()) - 1:,}"]
            cells += [f"{seconds:.0f} s, {peak:,.0f} MB" for seconds, peak in (plain, own)]
            print(f"| {' | '.join(cells)} | {own[0] / plain[0]:.2f} times |", flush=True)
            peaks.append(own[1])
        print(f"The large scan's objects take {peaks[1] / peaks[0]:.2f} times the memory")
        tiles, files = agreements(options.model, scans[0], scans[0].with_suffix(".out.laz"))
        print(f"F1 against the whole small scan: {tiles:.4f} in tiles, {files:.4f} in nine files")


if __name__ == "__main__":
    main()
