"""A picture of the training data."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from pytorch_lightning import LightningModule, Trainer

from sparselight.datamodules import PointBatch, TargetBatch
from sparselight.datamodules.core.samples import Array
from sparselight.datamodules.core.targets import LABEL
from sparselight.ops import SparseTensor

from ..utils.figures import add_class_legend, class_colours, height_colours
from ..utils.lightning_bases import Callback
from ..utils.pictures import render, tile
from ..utils.point_drawing import draw_from_the_air, near_middle
from .picture_log import show
from .reporting import class_names, inputs_of, label_map_of

_MOST_SCANS = 4


class SamplePictures(Callback):
    """Logs `train/samples`: the first batch as the network sees it, after the transforms.

    Of scans, the sites of up to four are drawn large, in the colours of their classes or heights.

    Args:
        count: the most samples to picture.
    """

    picture_tags = ("train/samples",)

    def __init__(self, count: int = 32) -> None:
        self.count = count

    def on_train_batch_start(
        self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int
    ) -> None:
        if trainer.current_epoch or batch_idx or (inputs := inputs_of(batch)) is None:
            return
        has_points = isinstance(batch, PointBatch | TargetBatch) and batch.inverse is not None
        if not (has_points and isinstance(inputs, SparseTensor) and inputs.dim == 3):
            show(trainer, "train/samples", tile(render(inputs, self.count)))
            return
        if trainer.is_global_zero:
            figure = _draw_scans(trainer, pl_module, batch, min(self.count, _MOST_SCANS))
            show(trainer, "train/samples", figure)


def _draw_scans(trainer: Trainer, module: LightningModule, batch: Any, most: int) -> Figure:
    coords, classes = batch.inputs.coords.cpu().numpy(), class_names(trainer, module) or []
    encoder = getattr(getattr(trainer, "datamodule", None), "encoder", None)
    positions = coords[:, 1:] * np.asarray(getattr(encoder, "voxel_size", 1.0))
    labels, palette = (
        _site_labels(batch, len(classes)),
        class_colours(classes, label_map_of(trainer)),
    )
    samples = np.unique(coords[:, 0])[:most]
    figure = Figure(figsize=(4.4 * max(len(samples), 2), 4.4), layout="constrained")
    for place, sample in enumerate(samples, 1):
        rows = np.flatnonzero(coords[:, 0] == sample)
        rows = rows[near_middle(positions[rows])]
        colours = height_colours(positions[rows, 2]) if labels is None else palette[labels[rows]]
        draw_from_the_air(figure.add_subplot(1, len(samples), place), positions[rows], colours)
    if labels is not None:
        add_class_legend(figure, classes, palette, np.unique(labels).tolist())
    return figure


def _site_labels(batch: Any, classes: int) -> Array | None:
    """Give each site the class of one of its points, or None if the points have no classes."""
    inputs, targets, inverse = TargetBatch.of(batch)
    values = targets[LABEL].values if LABEL in targets else None
    if values is None or values.is_floating_point() or values.shape != inverse.shape:
        return None
    labels, own = np.full(len(inputs.coords), -1), values.cpu().numpy()
    labels[inverse.cpu().numpy()] = np.where((own >= 0) & (own < classes), own, -1)
    return labels if (labels >= 0).any() else None
