"""Part segmentation, scored shape by shape as the ShapeNet part benchmark does."""

from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from sparselight.datamodules import TargetBatch
from sparselight.datamodules.core.targets import IGNORED

from ..utils.constants import constant_like
from .scores import Sums
from .segmentation import Segmentation
from .task import register_task

_IOU_SUMS, _SHAPES = "shape iou:", "shapes:"  # among the sums, for each category


@register_task("part_segmentation")
class PartSegmentation(Segmentation):
    """Segmentation of shapes whose classes are named `CATEGORY_PART`, such as `chair_0`.

    Each point is given the best part of its shape's category. A shape's IoU is the mean over that
    category's parts, where one that is neither present nor predicted counts as 1. Besides what
    `Segmentation` logs, `shape_iou` is the mean over the shapes, `category_iou/CATEGORY` that
    within a category, and `category_iou` the mean of those.
    """

    headline = (*Segmentation.headline, "shape_iou", "category_iou")

    def step(self, batch: Any, sums: Sums) -> dict[str, Tensor]:
        scored = super().step(batch, sums)
        inputs, _, inverse = TargetBatch.of(batch)
        # Every vote has the same points.
        x, sites = (part[0] if isinstance(part, list) else part for part in (inputs, inverse))
        names, numbers = self._categories
        of_part = constant_like(scored["targets"], numbers)
        shapes = x.coords[sites, 0].long()
        ious, of_shape = _shape_ious(
            scored["logits"].detach(), scored["targets"], shapes, x.batch_size, of_part
        )
        is_of = of_shape[:, None] == torch.arange(len(names), device=of_shape.device)
        sums.add(**{_IOU_SUMS: ious[:, None].where(is_of, 0).sum(0), _SHAPES: is_of.sum(0)})
        return scored

    def scores(self, totals: dict[str, Tensor]) -> dict[str, Tensor]:
        ious, shapes = totals.pop(_IOU_SUMS), totals.pop(_SHAPES)
        means = ious / shapes
        pairs = zip(self._categories[0], means, strict=True)
        each = {f"category_iou/{name}": mean for name, mean in pairs if not mean.isnan()}
        overall = {"shape_iou": ious.sum() / shapes.sum(), "category_iou": means.nanmean()}
        return super().scores(totals) | overall | each

    @cached_property
    def _categories(self) -> tuple[list[str], list[int]]:
        """The categories' names, and the number of each class's category."""
        prefixes = [name.rpartition("_")[0] for name in self.classes or [""]]
        if not all(prefixes):
            raise ValueError(
                "part segmentation needs classes named CATEGORY_PART, such as chair_0; "
                "for others use task=segmentation"
            )
        names = list(dict.fromkeys(prefixes))
        return names, [names.index(prefix) for prefix in prefixes]


def _shape_ious(
    logits: Tensor, targets: Tensor, shapes: Tensor, count: int, of_part: Tensor
) -> tuple[Tensor, Tensor]:
    """Each shape's IoU and its category, which is -1 for a shape without labels.

    Args:
        logits: `[points, parts]`.
        targets: `[points]` parts.
        shapes: `[points]`, each point's shape.
        count: the number of shapes.
        of_part: `[parts]`, each part's category.
    """
    is_known, labels = targets != IGNORED, targets.clamp(min=0)
    of_shape = targets.new_full((count,), -1)
    of_shape.scatter_reduce_(0, shapes, of_part[labels].where(is_known, -1), "amax")
    is_own = of_shape[:, None] == of_part
    predicted = logits.where(is_own[shapes], -torch.inf).argmax(1)

    def counts(parts: Tensor, is_counted: Tensor) -> Tensor:
        cells = targets.new_zeros(is_own.numel())
        return cells.index_add_(0, shapes * len(of_part) + parts, is_counted.long()).view_as(is_own)

    overlap = counts(labels, predicted == targets)
    union = counts(labels, is_known) + counts(predicted, is_known) - overlap
    ious = (overlap / union).where(union > 0, 1)
    return (ious * is_own).sum(1) / is_own.sum(1), of_shape
