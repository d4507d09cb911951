"""Labelling files with a model."""

import itertools
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tqdm import tqdm

from sparselight.datamodules import Scans, read_cloud
from sparselight.datamodules.files import FileDataModule

from ..tasks.segmentation import point_logits
from ..utils.errors import ConfigError
from ..utils.files import write_csv
from .labelled import SUFFIXES, write_labelled


def predict_samples(
    model: Any, data: FileDataModule, files: Sequence[Path], output: Path, device: str
) -> list[Path]:
    """Write one table, with a row for each sample of each file."""
    if output.is_dir() or not output.suffix:
        output = output / "predictions.csv"
    if output.suffix.lower() != ".csv":
        raise ConfigError(f"output: the labels of whole samples go into a .csv file, got {output}")
    _refuse_to_replace(files, [output])
    data.files = list(files)  # for settings that are found from the data
    collate = data.collate_fn(False)
    samples = (
        (str(file), index, sample)
        for file in _progress(files)
        for index, sample in enumerate(data.samples_in(file))
    )

    def rows() -> Iterator[Sequence[Any]]:
        yield ["file", "sample", "label", "confidence", *(f"p_{name}" for name in model.classes)]
        while batch := list(itertools.islice(samples, data.batch_size)):
            logits = model(collate([sample for _, _, sample in batch]).inputs.to(device))
            if not isinstance(logits, torch.Tensor):
                raise ConfigError("the model labels points, not samples; add data=scans")
            for (file, index, _), shares in zip(batch, logits.softmax(1).cpu(), strict=True):
                numbers = (f"{share:.6g}" for share in [shares.max().item(), *shares.tolist()])
                yield [file, index, model.classes[int(shares.argmax())], *numbers]

    write_csv(output, rows())
    return [output]


def predict_scans(
    model: Any, data: Scans, files: Sequence[Path], output: Path, device: str
) -> list[Path]:
    """Write each scan again with `prediction`, which is -1 at a point that is not finite."""
    targets = _targets(files, output)
    _refuse_to_replace(files, targets)
    for file, target in zip(_progress(files), targets, strict=True):
        cloud = read_cloud(file, data.columns)
        sample, usable = data.unlabelled(file, cloud)
        inputs, _, inverse = data.collate_fn(False)([sample])
        inputs = inputs.to(device)
        best = point_logits(model(inputs), inputs, inverse.to(device)).softmax(1).cpu().max(1)
        prediction = np.full(len(usable), -1, np.int16)
        confidence = np.zeros(len(usable), np.float32)
        prediction[usable], confidence[usable] = best.indices.numpy(), best.values.numpy()
        write_labelled(target, file, cloud, {"prediction": prediction, "confidence": confidence})
    return targets


def _targets(files: Sequence[Path], output: Path) -> list[Path]:
    """One named file, or the inputs' own layout under a folder."""
    if output.suffix.lower() in SUFFIXES and not output.is_dir():
        if len(files) > 1:
            raise ConfigError(f"output: {len(files)} scans need a folder, got {output}")
        return [output]
    paths = [Path(os.path.abspath(file)) for file in files]
    root = os.path.commonpath([path.parent for path in paths])
    targets = [output / path.relative_to(root) for path in paths]
    return [t if t.suffix.lower() in SUFFIXES else t.with_name(f"{t.name}.ply") for t in targets]


def _refuse_to_replace(inputs: Sequence[Path], outputs: Sequence[Path]) -> None:
    for path in {path.resolve() for path in inputs} & {path.resolve() for path in outputs}:
        raise ConfigError(f"output: writing {path} would replace an input")


def _progress(files: Sequence[Path]) -> Iterator[Path]:
    return iter(tqdm(files, "Predicting", unit="file", delay=1, leave=False))
