"""The scores of each source of a mix, under a task of the user's own."""

import pytest
import torch
from torch import nn
from torchmetrics import MeanAbsoluteError

from sparselight import SparseTensor
from sparselight.datamodules import Classes, TargetBatch
from sparselight.datamodules.core.targets import SOURCE, Sources
from sparselight.tasks import Segmentation, Sums


class Counting(Segmentation):
    """Adds a sum and a metric over the whole batch, and reads both back."""

    def step(self, batch, sums):
        scored = super().step(batch, sums)
        found = scored["logits"].argmax(1)
        sums.add(trees=found.sum(), points=torch.tensor(len(found)), batches=torch.tensor(1))
        sums.metrics.setdefault("error", MeanAbsoluteError())
        sums.measure("error", found, scored["targets"])
        return scored

    def scores(self, totals):
        cover = totals.pop("trees") / totals.pop("points")
        scores = super().scores(totals)
        return scores | {"cover": cover, "percent": 100 * scores["error"]}


def scores_of(task, logits):
    """Three points of the town and two of the hills. The third source has none."""
    coords = torch.tensor([[0, 0], [0, 1], [0, 2], [1, 0], [1, 1]], dtype=torch.int32)
    targets = {
        "label": Classes(torch.tensor([0, 1, 1, 0, 1]), True),
        SOURCE: Sources(torch.tensor([0, 1]), names=["town", "hills", "absent"]),
    }
    sums = Sums()
    task.eval().step(TargetBatch(SparseTensor(logits, coords), targets, torch.arange(5)), sums)
    return {name: float(score) for name, score in task.pop_scores(sums).items()}


def test_what_a_step_adds_for_the_whole_batch_is_scored_only_for_all_sources():
    logits = torch.eye(2)[[0, 1, 0, 1, 1]]
    plain = scores_of(Segmentation(nn.Identity(), classes=["ground", "tree"]), logits)
    assert (plain["town/accuracy"], plain["hills/accuracy"]) == pytest.approx((2 / 3, 1 / 2))
    assert not any(name.startswith("absent") for name in plain)
    own = {"cover": 3 / 5, "batches": 1 / 5, "error": 2 / 5, "percent": 40}
    found = scores_of(Counting(nn.Identity(), classes=["ground", "tree"]), logits)
    assert found == pytest.approx(plain | own)


def test_a_loss_that_is_not_a_number_is_still_logged_for_its_source():
    logits = torch.eye(2)[[0, 1, 0, 1, 1]]
    logits[0] = torch.nan
    scores = scores_of(Segmentation(nn.Identity(), classes=["ground", "tree"]), logits)
    assert scores["town/loss"] == pytest.approx(torch.nan, nan_ok=True)
    assert scores["hills/loss"] > 0
