"""A task with two heads: each point's class, and the offset to its object's centre."""

from collections.abc import Mapping
from typing import Any, ClassVar

import sparselight as sl
from sparselight.tasks import Segmentation


@sl.register_task("centres")
class Centres(Segmentation):
    default_heads: ClassVar[Mapping[str, Any]] = {"offset": {"type": "regression", "loss": "l1"}}
    headline = ("mean_iou", "offset/mae")
