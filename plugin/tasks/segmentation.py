"""One class for each point."""

from collections.abc import Sequence
from typing import ClassVar

from torch import Tensor
from torchmetrics import Metric

from .classification import ClassTask
from .own_metrics import IoU
from .task import register_task


@register_task("segmentation")
class Segmentation(ClassTask):
    """Learns a class for each point. Its batch is a `PointBatch`, which links points to sites.

    The network gives logits at each of the input's sites. Logs `loss`, `accuracy`, `iou/CLASS` and
    `mean_iou`, all over points. A class that no point of the split has is left out of the mean,
    whatever is predicted. A point that is taken for it still lowers the IoU of its own class.
    """

    headline: ClassVar[Sequence[str]] = ("loss", "accuracy", "mean_iou")
    per_point = True

    def own_metrics(self, classes: int) -> dict[str, Metric]:
        return super().own_metrics(classes) | {"iou": IoU(classes)}

    def scores(self, totals: dict[str, Tensor]) -> dict[str, Tensor]:
        scores = super().scores(totals)
        return {"mean_iou" if name == "iou" else name: value for name, value in scores.items()}
