"""Score a model beside PDAL's ground filter, on those files of the recipe that it never saw.

`wrong` is the share of points that are taken for ground and are not, or the reverse. The height
error compares the surface through the predicted ground with that through the true ground, under
every point. It needs the program `pdal`, which conda-forge has.
"""

import argparse
import json
import logging
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import laspy
import numpy as np

import sparselight as sl
from sparselight.configs import compose
from sparselight.datamodules import Scans, read_cloud
from sparselight.datamodules.core.samples import Array
from sparselight.datamodules.reading.labels import classes_meant_by
from sparselight.datamodules.sources.items import ids_of
from sparselight.datamodules.splits.record import SplitRecord
from sparselight.models.storage import read_model
from sparselight.utils.table import format_table

CLASSES = ["ground", "vegetation", "building", "other"]
_RETURNS = ("return_number", "number_of_returns")


class Survey(NamedTuple):
    """One file, in metres. `allowed` marks the `[n, classes]` that each point's label allows."""

    name: str
    points: Array
    returns: Array
    allowed: Array

    def thinned(self, density: float) -> "Survey":
        area = 25 * len(np.unique(self.points[:, :2] // 5 @ [1, 1j]))
        kept = np.random.default_rng(0).random(len(self.points)) < density * area / len(self.points)
        return Survey(self.name, *(column[kept] for column in self[1:]))


def unseen_surveys(model: str, folder: Path) -> Iterator[Survey]:
    record = SplitRecord.from_plain(read_model(Path(model))[1]["encoding"]["samples"])
    config: Any = compose("experiment=aerial", f"data.path={folder}").data
    for source in (own for own in config.sources.values() if "path" in own):
        label, label_map = source.get("label"), source.get("label_map", config.label_map)
        data = Scans(folder / source.path, label=label, exclude=source.get("exclude"))
        items = data.index.items
        known = record.recognise(ids_of(items, data.folder.directory))
        for item in (
            item
            for item, entry in zip(items, known, strict=True)
            if not entry or entry[1] != "train"
        ):
            cloud = read_cloud(item.source.path)
            values = cloud.fields[label or "classification"]
            allowed = np.zeros((len(values), len(CLASSES)), bool)
            for name, codes in label_map.items():
                allowed[np.isin(values, codes)] = np.isin(CLASSES, classes_meant_by(name, CLASSES))
            points = (cloud.points - cloud.points.min(axis=0)) * (cloud.metres or 1)
            returns = np.column_stack([cloud.fields[name] for name in _RETURNS])
            yield Survey(item.source.path.name, points, returns, allowed)


def through_pdal(survey: Survey, is_ground: Array, stage: str, pdal: str) -> laspy.LasData:
    las = laspy.create(point_format=0)
    las.header.scales = np.full(3, 0.001)
    las.x, las.y, las.z = survey.points.T
    las.return_number, las.number_of_returns = survey.returns.clip(1, 7).T
    las.classification = 1 + is_ground
    with tempfile.TemporaryDirectory() as folder:
        before, after = f"{folder}/before.las", f"{folder}/after.las"
        las.write(before)
        writer = {"filename": after, "extra_dims": "all", "forward": "all", "minor_version": 4}
        pipeline = json.dumps([before, {"type": stage}, writer]).encode()
        subprocess.run([pdal, "pipeline", "--stdin"], input=pipeline, check=True)
        return laspy.read(after)


def heights(survey: Survey, is_ground: Array, pdal: str) -> Array:
    return np.asarray(
        through_pdal(survey, is_ground, "filters.hag_delaunay", pdal).HeightAboveGround
    )


def renumbered(labels: Array, predictor: sl.Predictor) -> Array:
    """Turn a model's labels into places among `CLASSES`."""
    return np.array([CLASSES.index(name) for name in predictor.classes or ()])[labels]


def ious(labels: Array, allowed: Array) -> list[float]:
    """Give each class's IoU, over the points of which the label says whether they have it."""
    is_single = allowed.sum(axis=1) == 1
    found = []
    for number in range(len(CLASSES)):
        is_true, is_predicted = is_single & allowed[:, number], labels == number
        is_false = allowed.any(axis=1) & ~allowed[:, number]
        union = is_true.sum() + (is_false & is_predicted).sum()
        found.append((is_true & is_predicted).sum() / union if is_true.any() else np.nan)
    return found


def scores(survey: Survey, predictor: sl.Predictor, pdal: str) -> Iterator[list[str]]:
    labels = renumbered(predictor(survey.points).labels, predictor)
    is_ground = survey.allowed[:, 0] & (survey.allowed.sum(axis=1) == 1)
    is_known = is_ground | (survey.allowed.any(axis=1) & ~survey.allowed[:, 0])
    each = ["" if np.isnan(iou) else f"{iou:.3f}" for iou in ious(labels, survey.allowed)]
    if not is_ground.any():
        yield [survey.name, "model", "", "", "", *each]
        return
    true_heights = heights(survey, is_ground, pdal)
    filtered = through_pdal(survey, np.zeros_like(is_ground), "filters.smrf", pdal)
    for method, found in (("model", labels == 0), ("smrf", np.array(filtered.classification) == 2)):
        errors = np.abs(heights(survey, found, pdal) - true_heights)
        wrong = f"{(found != is_ground)[is_known].mean():.2%}"
        spread = f"{np.sqrt(np.mean(errors**2)):.2f}", f"{np.quantile(errors, 0.99):.2f}"
        yield [survey.name, method, wrong, *spread, *(each if method == "model" else [""] * 4)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the data.path of experiment=aerial")
    parser.add_argument("--model", default="aerial")
    parser.add_argument("--density", type=float, help="thin to so many points a square metre")
    parser.add_argument("--pdal", default="pdal")
    arguments = parser.parse_args()
    logging.getLogger("sparselight").setLevel(logging.ERROR)
    predictor = sl.Predictor(arguments.model)
    rows = [["file", "method", "wrong", "height RMSE", "99th percentile", *CLASSES]]
    for survey in unseen_surveys(arguments.model, arguments.folder):
        survey = survey.thinned(arguments.density) if arguments.density else survey
        rows += scores(survey, predictor, arguments.pdal)
    print(format_table(rows, 2))


if __name__ == "__main__":
    main()
