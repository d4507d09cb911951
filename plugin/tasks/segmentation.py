"""One class for each point."""

from typing import Any

import torch
from torch import Tensor

from sparselight.ops import SparseTensor
from sparselight.ops.selection import take_rows

from .classification import Supervised
from .scores import Sums
from .task import IGNORED


class Segmentation(Supervised):
    """Batches are `(inputs, targets, inverse)`: each original point's class and its site's row.

    Logs `loss`, `accuracy`, `iou/CLASS` and `mean_iou`, all over points. A class that is neither
    present nor predicted has no IoU and is left out of the mean.
    """

    name = "segmentation"

    def step(self, batch: Any, sums: Sums) -> dict[str, Tensor]:
        if len(batch) != 3:
            raise ValueError("the data has one label for each sample; use task=classification")
        inputs, targets, inverse = batch
        logits = point_logits(self(inputs), inputs, inverse)
        result = self.cross_entropy(logits, targets, sums)
        counted = targets != IGNORED
        predicted, truth = logits.argmax(1)[counted], targets[counted]
        hits, *totals = (
            torch.bincount(classes, minlength=logits.shape[1])
            for classes in (truth[predicted == truth], predicted, truth)
        )
        sums.add(intersection=hits, union=totals[0] + totals[1] - hits)
        return result

    def scores(self, totals: dict[str, Tensor]) -> dict[str, Tensor]:
        union = totals.pop("union")
        ious = totals.pop("intersection") / union
        names = self.classes or range(len(ious))
        present = {
            f"iou/{name}": iou for name, iou in zip(names, ious, strict=True) if not iou.isnan()
        }
        return super().scores(totals) | {"mean_iou": ious.nanmean()} | present


def point_logits(output: Any, inputs: SparseTensor, inverse: Tensor) -> Tensor:
    on_same_sites = isinstance(output, SparseTensor) and (
        output.coords is inputs.coords or torch.equal(output.coords, inputs.coords)
    )
    if not on_same_sites:
        raise ValueError(
            "segmentation needs logits at each of the input's sites; "
            "choose a network that returns to them, such as network=unet"
        )
    return take_rows(output.features, inverse)
