"""One class for each point."""

from torch import Tensor
from torchmetrics import Metric

from .classification import ClassTask
from .own_metrics import IoU
from .task import register_task


@register_task("segmentation")
class Segmentation(ClassTask):
    """Batches are `(inputs, targets, inverse)`: each original point's class and its site's row.

    The network gives logits at each of the input's sites. Logs `loss`, `accuracy`, `iou/CLASS` and
    `mean_iou`, all over points. A class that is neither present nor predicted has no IoU and is
    left out of the mean.
    """

    headline = ("loss", "accuracy", "mean_iou")
    per_point = True

    def own_metrics(self, classes: int) -> dict[str, Metric]:
        return super().own_metrics(classes) | {"iou": IoU(classes)}

    def scores(self, totals: dict[str, Tensor]) -> dict[str, Tensor]:
        scores = super().scores(totals)
        return {"mean_iou" if name == "iou" else name: value for name, value in scores.items()}
