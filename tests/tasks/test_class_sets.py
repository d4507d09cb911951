"""Labels that stand for several classes, in the losses and the metrics."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from sparselight import SparseTensor
from sparselight.datamodules import Classes, TargetBatch
from sparselight.datamodules.core.targets import CLASS_SETS, ClassSets
from sparselight.tasks import Segmentation, Sums

NAMES = ["ground", "tree", "roof", "car"]


def scored(logits, allowed, **options):
    """Run a step in which the input is the logits. A row of `allowed` may be empty."""
    counts = allowed.sum(1)
    labels = allowed.long().argmax(1).where(counts == 1, -1)
    targets = {
        "label": Classes(labels, True),
        CLASS_SETS: ClassSets(allowed & (counts > 1)[:, None]),
    }
    rows = torch.arange(len(logits))
    inputs = SparseTensor(logits, torch.stack([0 * rows, rows], 1).int())
    task, sums = Segmentation(nn.Identity(), classes=NAMES, **options), Sums()
    loss = task.step(TargetBatch(inputs, targets, rows), sums)["loss"]
    return loss, task.pop_scores(sums)


def case(seed, rows=60):
    generator = torch.Generator().manual_seed(seed)
    logits = 3 * torch.randn(rows, 4, generator=generator)
    return logits.requires_grad_(), torch.rand(rows, 4, generator=generator) < 0.4


@given(st.integers(0, 999), st.sampled_from([0.0, 2.0]))
def test_the_loss_is_that_of_the_sets_summed_probability(seed, gamma):
    logits, allowed = case(seed)
    loss, scores = scored(
        logits, allowed, loss={"type": "focal", "gamma": gamma} if gamma else None
    )
    right = (logits.softmax(1) * allowed).sum(1)[allowed.any(1)]
    wanted = -((1 - right).clamp(min=0) ** gamma * right.log()).mean()
    assert torch.allclose(loss, wanted, atol=1e-5)
    assert scores["loss"] == pytest.approx(-right.log().mean().item(), abs=1e-5)
    (found,), (slopes,) = (torch.autograd.grad(own, logits) for own in (loss, wanted))
    assert torch.allclose(found, slopes, atol=1e-5)


@pytest.mark.parametrize(
    "options", [{"loss": "lovasz"}, {"loss": "dice"}, {"label_smoothing": 0.2}]
)
def test_no_loss_prefers_one_class_of_a_set(options):
    logits = torch.tensor([[0.0, 1.0, 1.0, 1.0]], requires_grad=True)
    loss, _ = scored(logits, torch.tensor([[False, True, True, True]]), **options)
    ground, *others = torch.autograd.grad(loss, logits)[0][0].tolist()
    assert ground > 0
    assert others == pytest.approx([-ground / 3] * 3, abs=1e-6)


@given(st.integers(0, 999))
def test_the_metrics_count_only_what_a_label_says(seed):
    logits, allowed = case(seed)
    _, scores = scored(logits, allowed)
    rows = [
        (int(p), set(np.flatnonzero(a))) for p, a in zip(logits.argmax(1), allowed, strict=True)
    ]
    rows = [row for row in rows if row[1]]
    assert scores["accuracy"] == pytest.approx(np.mean([p in own for p, own in rows]))
    for number, name in enumerate(NAMES):
        decided = [
            (p == number, number in own) for p, own in rows if own == {number} or number not in own
        ]
        if any(is_true for _, is_true in decided):
            iou = sum(map(all, decided)) / sum(map(any, decided))
            assert scores[f"iou/{name}"] == pytest.approx(iou)
        else:
            assert f"iou/{name}" not in scores
