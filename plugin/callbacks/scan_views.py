"""Large pictures of scans, and a view that turns for TensorBoard."""

from bisect import bisect_right
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from pytorch_lightning import LightningModule, Trainer
from torch.utils.data import ConcatDataset

from sparselight.datamodules import PointBatch, Sample, TargetBatch
from sparselight.datamodules.batching.loading import Batches
from sparselight.datamodules.core.objects import PLACE
from sparselight.datamodules.core.samples import Array
from sparselight.datamodules.scans.sampler import ScanSamples, ScanTiles
from sparselight.ops.common.geometry import whole_number

from ..prediction.objects.decoders import ObjectDecoder
from ..prediction.objects.matching import true_objects
from ..prediction.objects.numbering import instances_of_batch
from ..prediction.scans.picture import draw_scan, views_of
from ..prediction.scans.picture_axes import PLAIN_AXES, AxisNames, in_own_units
from ..prediction.scans.picture_points import ShownPoints
from ..utils.figures import class_colours
from ..utils.lightning_bases import Callback
from ..utils.point_drawing import near_middle
from .picture_log import show, summary_writers
from .reporting import (
    class_names,
    has_logits,
    inputs_of,
    is_due,
    label_map_of,
    note_lacking_outputs,
    split_of,
)

_MOST_IN_3D = 60_000  # points


class ScanViews(Callback):
    """Shows the truth, the prediction and the errors of scans that have a class for each point.

    `SPLIT/scan_N` has them from above and in section, with a legend. The first scan is in
    TensorBoard's Mesh tab too, as `SPLIT/truth`, `SPLIT/prediction` and `SPLIT/errors`. Of a scan
    in tiles, a tile is shown. It reads the `logits` and `targets` that the steps return.

    For `task=instances` each object has its own colour, and the errors mark the objects that were
    missed, split or merged.

    Args:
        count: how many scans, evenly from first to last.
        every_n_epochs: how often a fit shows them, besides at its end.
    """

    def __init__(self, count: int = 2, every_n_epochs: int = 10) -> None:
        self.count = whole_number("count", count, least=0)
        self.every_n_epochs = whole_number("every_n_epochs", every_n_epochs)
        self.picture_tags = [f"{s}/scan_{n}" for s in ("val", "test") for n in range(self.count)]

    def on_validation_batch_end(
        self,
        trainer: Trainer,
        pl_module: LightningModule,
        outputs: Any,
        batch: Any,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        has_points = isinstance(batch, PointBatch | TargetBatch) and batch.inverse is not None
        if has_points:
            note_lacking_outputs(self, outputs, "logits")
        if not (has_points and has_logits(outputs) and is_due(trainer, self.every_n_epochs)):
            return
        chosen = self._chosen_batches(trainer)
        if dataloader_idx or batch_idx not in chosen or not trainer.is_global_zero:
            return
        points, axes = _first_scan(trainer, batch, batch_idx) or (None, PLAIN_AXES)
        if points is None or len(outputs["targets"]) < len(points):
            return
        truth = outputs["targets"][: len(points)].cpu().numpy()
        predicted = outputs["logits"][: len(points)].argmax(1).cpu().numpy()
        shown, rows = ShownPoints(axes), _without_margin(points, truth)
        if isinstance(decoder := getattr(pl_module, "output_decoder", None), ObjectDecoder):
            predicted, objects = _objects_in(decoder, outputs, batch, truth)
            rows &= batch.targets[PLACE].known()[: len(points), 0].cpu().numpy()
            shown.add(points[rows], predicted[rows], truth[rows], objects[rows])
            shown.compare_objects()
        else:
            shown.add(points[rows], predicted[rows], truth[rows])
        width = outputs["logits"].shape[1]
        classes = class_names(trainer, pl_module) or []
        classes = classes if len(classes) == width else [str(number) for number in range(width)]
        _show(trainer, shown, classes, chosen.index(batch_idx))

    on_test_batch_end = on_validation_batch_end

    def _chosen_batches(self, trainer: Trainer) -> list[int]:
        total = (trainer.num_test_batches if trainer.testing else trainer.num_val_batches)[0]
        last = int(total) - 1 if np.isfinite(total) else self.count - 1
        return sorted(set(np.linspace(0, last, self.count).astype(int).tolist()))


def _objects_in(
    decoder: ObjectDecoder, outputs: Any, batch: Any, truth: Array
) -> tuple[Array, Array]:
    """Give the labels of a batch's first scan, and each of its points' found and true object."""
    count, found = len(truth), instances_of_batch(decoder, decoder.arrays_of(outputs), batch)
    numbers = batch.targets[PLACE].values[:count, 1].cpu().numpy()
    true = true_objects(truth, numbers, decoder.thing_numbers)
    return found["labels"][:count], np.column_stack([found["instances"][:count], true])


def _first_scan(trainer: Trainer, batch: Any, batch_idx: int) -> tuple[Array, AxisNames] | None:
    """Give its points in its file's units, and name their axes. A user's own loader has sites."""
    loader: Any = trainer.test_dataloaders if trainer.testing else trainer.val_dataloaders
    inverse = batch.inverse[0] if isinstance(batch.inverse, list) else batch.inverse
    coords = getattr(inputs_of(batch), "coords", None)
    if coords is None:
        return None
    sites: Array = coords.cpu().numpy()[inverse.cpu().numpy()]
    sites = sites[sites[:, 0] == 0, 1:]
    if isinstance(getattr(loader, "dataset", None), Batches):
        row = batch_idx * loader.sampler.num_replicas * loader.sampler.batch_size
        sample = loader.dataset.samples[row]
        if isinstance(sample, Sample) and len(sample.points) == len(sites):
            return _as_in_its_file(loader.dataset.samples, row, np.asarray(sample.points))
    return sites, tuple(f"{axis} (voxel)" for axis in PLAIN_AXES)


def _as_in_its_file(samples: Any, row: int, points: Array) -> tuple[Array, AxisNames]:
    while isinstance(samples, ConcatDataset):
        part = bisect_right(samples.cumulative_sizes, row)
        samples, row = samples.datasets[part], row - [0, *samples.cumulative_sizes][part]
    if isinstance(samples, ScanTiles):
        samples, row = samples.scans, samples.tiles[row][0]
    if not isinstance(samples, ScanSamples):
        return points, PLAIN_AXES
    return in_own_units(points, samples.store.scales, samples.items[row].entry.facts)


def _without_margin(points: Array, truth: Array) -> Array:
    """A mask of the box around the points that have a class, which leaves out a tile's margin."""
    flat, known = points[:, :2], points[truth >= 0, :2]
    if len(known) == 0:
        return np.ones(len(points), bool)
    is_inside: Array = ((flat >= known.min(axis=0)) & (flat <= known.max(axis=0))).all(axis=1)
    return is_inside


def _show(trainer: Trainer, shown: ShownPoints, classes: Sequence[str], number: int) -> None:
    split, step = split_of(trainer), trainer.global_step
    palette = class_colours(classes, label_map_of(trainer))
    figure = draw_scan(shown, classes, palette, f"{split} scan {number}")
    show(trainer, f"{split}/scan_{number}", figure)
    for writer in summary_writers(trainer):
        if number == 0 and len(shown.points):
            _add_meshes(writer, shown, palette, split, step)


def _add_meshes(writer: Any, shown: ShownPoints, palette: Array, split: str, step: int) -> None:
    rows = np.flatnonzero(near_middle(shown.points))
    rows = np.random.default_rng(0).permutation(rows)[:_MOST_IN_3D]
    points = shown.points[rows] - shown.points[rows].mean(axis=0)
    points /= max(np.abs(points).max(), 1e-9)
    if np.ptp(points[:, 1]) > np.ptp(points[:, 0]):  # the longer side goes across
        points = points[:, [1, 0, 2]] * (1, -1, 1)
    # The viewer's y is up, and it starts by looking along z. Tipped, the scan is seen from the air.
    tipped = points @ np.array([[1, 0, 0], [0, 0.6, -0.8], [0, 0.8, 0.6]])
    vertices = torch.from_numpy(tipped).float()[None]
    size = float(np.clip(2 / np.sqrt(len(rows)), 0.01, 0.05))
    style = {"material": {"cls": "PointsMaterial", "size": size}}
    for name, colours in views_of(shown, palette):
        painted = torch.from_numpy(colours[rows] * 255).to(torch.uint8)[None]
        writer.add_mesh(f"{split}/{name.lower()}", vertices, painted, None, style, step)
