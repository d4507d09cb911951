"""Paint 1% of some classified scans in patches, and compare three ways to classify the rest.

They are the starting model as it is, `experiment=fine_tune` from it, and `experiment=scans` from
random weights. The scans need LAS's codes, and the model must not have trained on them. The score
is the mean IoU of ground, vegetation and building over the points that were not painted.
"""

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from itertools import cycle, islice
from pathlib import Path

import laspy
import numpy as np

import sparselight as sl
from sparselight.datamodules.core.samples import Array
from sparselight.utils.table import format_table

from .aerial import CLASSES, ious, renumbered

CODES = {"ground": [2], "vegetation": [3, 4, 5], "building": [6]}
_SHARE, _PATCHES = 0.01, 12


def paint(files: Sequence[Path], folder: Path, seed: int) -> list[Array]:
    """Write copies that keep their codes only in squares, around a point of each class in turn.

    Returns:
        For each file, the class of each point that is left to score, and -1 for the others.
    """
    generator, scans = np.random.default_rng(seed), [laspy.read(file) for file in files]
    places = np.concatenate([scan.xyz[:, :2] for scan in scans])
    codes = np.concatenate([scan.classification for scan in scans])
    is_painted = np.zeros(len(codes), bool)
    for own in islice(cycle(CODES.values()), _PATCHES):
        centre = generator.choice(places[np.isin(codes, own)])
        distances = np.abs(places - centre).max(axis=1)
        is_painted |= distances <= np.quantile(distances, _SHARE / _PATCHES)
    truth = np.select([np.isin(codes, own) & ~is_painted for own in CODES.values()], [0, 1, 2], -1)
    edges = np.cumsum([len(scan.points) for scan in scans])[:-1]
    for file, scan, kept in zip(files, scans, np.split(codes * is_painted, edges), strict=True):
        scan.classification = kept
        scan.write(folder / file.name)
    return np.split(truth, edges)


def scores(model: str | Path, files: Sequence[Path], truths: Sequence[Array]) -> list[float]:
    """Give a model's IoU for each class in `CODES`."""
    predictor = sl.Predictor(model)
    labels = np.concatenate([prediction.labels for prediction in predictor(list(files))])
    allowed = np.concatenate(truths)[:, None] == np.arange(len(CLASSES))
    return ious(renumbered(labels, predictor), allowed)[: len(CODES)]


def train(folder: Path, *words: str) -> Path:
    quiet = [
        "trainer.enable_progress_bar=false",
        "~callbacks.scan_views",
        f"hydra.run.dir={folder}",
    ]
    subprocess.run(
        [sys.executable, "-m", "sparselight", "train", *words, *quiet],
        check=True,
        stdout=sys.stderr,
    )
    return folder / "model.safetensors"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", type=Path, nargs="+")
    parser.add_argument("--model", default="aerial")
    parser.add_argument("--seed", type=int, default=0, help="decides the patches")
    arguments = parser.parse_args()
    rows = [["", "mean IoU", *CODES]]
    with tempfile.TemporaryDirectory() as scratch:
        tiles = Path(scratch, "tiles")
        tiles.mkdir()
        truths = paint(arguments.files, tiles, arguments.seed)
        start, data = f"model={arguments.model}", [f"data.path={tiles}", "data.test_fraction=0"]
        codes = "data.label_map={ground:2,vegetation:[3,4,5],building:6,other:1}"
        models = {
            "as it is": arguments.model,
            "fine-tuned": train(Path(scratch, "tuned"), "experiment=fine_tune", start, *data),
            "from scratch": train(Path(scratch, "fresh"), "experiment=scans", codes, *data),
        }
        for name, model in models.items():
            each = scores(model, arguments.files, truths)
            rows.append([name, *(f"{iou:.3f}" for iou in (np.mean(each), *each))])
    print(format_table(rows))


if __name__ == "__main__":
    main()
