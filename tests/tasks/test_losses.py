"""`task.loss` and `task.metrics`, against torch and against sums written out."""

import itertools

import numpy as np
import pytest
import torch
from pytorch_lightning import Trainer
from torch import nn
from torch.nn import functional

from sparselight.datamodules import Datasets, Sample, VoxelEncoder
from sparselight.tasks import Classification, DataView, Regression, Sums

GENERATOR = torch.Generator().manual_seed(0)
LOGITS = torch.randn(12, 4, generator=GENERATOR, dtype=torch.float64)
LABELS = torch.tensor([0, 1, 2, -1, 1, 1, 0, 2, -1, 1, 0, 0])  # class 3 is absent
SHARES, TRUTH = LOGITS[LABELS >= 0].softmax(1), LABELS[LABELS >= 0]


def minimised(spec, outputs=LOGITS, targets=LABELS, task=Classification, **options):
    return task(nn.Identity(), loss=spec, **options).step((outputs, targets), Sums())["loss"]


def score(task, *batches):
    trainer = Trainer(accelerator="cpu", logger=False, enable_progress_bar=False)
    return trainer.test(task, [iter(batches)], verbose=False)[0]


def test_focal():
    right, weights = SHARES[range(10), TRUTH], torch.tensor([1.0, 2, 3, 4])[TRUTH]
    expected = (weights * (1 - right) ** 1.5 * -right.log()).sum() / weights.sum()
    found = minimised({"type": "focal", "gamma": 1.5}, class_weights=[1, 2, 3, 4])
    assert found.item() == pytest.approx(expected.item())


def test_dice():
    overlaps = [2 * SHARES[c == TRUTH, c].sum() + 1 for c in range(3)]
    sizes = [SHARES[:, c].sum() + (c == TRUTH).sum() + 1 for c in range(3)]
    assert minimised("dice").item() == pytest.approx(1 - np.mean(np.divide(overlaps, sizes)))


def test_lovasz_is_the_integral_of_one_minus_iou_over_the_thresholds_of_error():
    means = []
    for c in range(3):
        present = (c == TRUTH).numpy()
        errors = np.abs(present - SHARES[:, c].numpy())
        total = 0
        for low, high in itertools.pairwise([0, *sorted(errors)]):
            wrong = errors >= high
            total += (high - low) * wrong.sum() / (present | wrong).sum()
        means.append(total)
    assert minimised("lovasz").item() == pytest.approx(np.mean(means))


@pytest.mark.parametrize(
    ("spec", "reference"),
    [
        ("l1", functional.l1_loss),
        ("l2", functional.mse_loss),
        ({"type": "huber", "delta": 0.5}, nn.HuberLoss(delta=0.5)),
    ],
)
def test_distances_pass_over_missing_values(spec, reference):
    outputs, targets = LOGITS.clone().requires_grad_(), LOGITS.flip(0).clone()
    targets[0], targets[3, 1] = torch.nan, torch.nan
    known = ~targets.isnan()
    found, expected = (
        minimised(spec, outputs, targets, Regression),
        reference(outputs[known], targets[known]),
    )
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(*(torch.autograd.grad(loss, outputs) for loss in (found, expected)))


@pytest.mark.parametrize(
    "spec",
    ["cross_entropy", {"type": "focal", "gamma": 0.5}, "dice", "lovasz", functional.nll_loss],
)
@pytest.mark.parametrize("labels", [[-1, -1], [0, 1]], ids=["nothing", "certain"])
def test_the_gradient_is_finite_at_the_extremes(spec, labels):
    logits = (torch.eye(2) * 200).requires_grad_()
    minimised(spec, logits, torch.tensor(labels)).backward()
    assert logits.grad.isfinite().all()
    assert labels[0] == 0 or not logits.grad.any()


def test_a_weighted_list_with_a_users_loss_is_minimised_and_logged():
    margin = {"_target_": "torch.nn.MultiMarginLoss", "margin": 2.0, "weight": 0.25}
    parts = [functional.cross_entropy(LOGITS, LABELS, ignore_index=-1)]
    parts.append(functional.multi_margin_loss(LOGITS[LABELS >= 0], TRUTH, margin=2.0))
    expected = (parts[0] + parts[1] / 4).item()
    assert minimised(["cross_entropy", margin]).item() == pytest.approx(expected)
    task = Classification(nn.Identity(), loss=["cross_entropy", margin])
    scores = score(task, *zip(LOGITS.split(5), LABELS.split(5), strict=True))
    assert scores["test/objective"] == pytest.approx(expected, rel=1e-5)
    assert scores["test/objective/multi_margin_loss"] == pytest.approx(parts[1].item(), rel=1e-5)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("focall", "did you mean 'focal'"),
        ({"type": "focal", "gama": 1}, "task.loss.0.gama'; did you mean"),
        ({"focal": 1}, "must be a name, or a mapping with a type"),
        ([{"type": "dice", "weight": -1}], "weight must be a number from 0"),
        ([], "needs a loss"),
        ("l1", "l1 is for real targets"),
        ({"_target_": "torch.nn.NLLLoss", "reduction": "none"}, "must give one number"),
    ],
)
def test_a_wrong_loss_is_named(spec, message):
    with pytest.raises(ValueError, match=message):
        minimised(spec)


def test_added_metrics_count_the_whole_epoch():
    metrics = {
        "recall": {"type": "Recall", "average": None},
        "kappa": {"_target_": "torchmetrics.classification.MulticlassCohenKappa"},
    }
    task = Classification(nn.Identity(), classes=list("abcd"), metrics=metrics)
    scores = score(task, *zip(LOGITS.split(5), LABELS.split(5), strict=True))
    predicted = SHARES.argmax(1).numpy()
    assert scores["test/recall/b"] == pytest.approx((predicted[TRUTH == 1] == 1).mean())
    chance = sum((predicted == c).mean() * (TRUTH.numpy() == c).mean() for c in range(4))
    agreed = (predicted == TRUTH.numpy()).mean()
    assert scores["test/kappa"] == pytest.approx((agreed - chance) / (1 - chance), abs=1e-6)


def test_a_binary_metric_gets_the_second_classes_probability():
    batch = (torch.tensor([[0.0, 1], [0, 3], [0, 2]]), torch.tensor([0, 0, 1]))
    assert (
        score(Classification(nn.Identity(), metrics=["BinaryAUROC"]), batch)["test/binary_auroc"]
        == 0.5
    )


def test_balanced_weights_come_from_the_training_split():
    train = [Sample(np.eye(2), label) for label in [0] * 6 + [1] * 2 + [-1]]
    task = Classification(nn.Identity(), class_weights="balanced")
    task.adapt_once(DataView(Datasets(train, 3, val=train[-2:], encoder=VoxelEncoder())))
    assert task.settings()["class_weights"] == pytest.approx([8 / 12, 8 / 4, 0])


@pytest.mark.parametrize(("offset", "unit"), [(0, 1), (6e6, 1), (0, 1e-6)])
def test_regression_scores_are_in_the_targets_units(offset, unit):
    outputs, noise = torch.randn(2, 20, 2).double()
    truths = offset + unit * (outputs + noise / 2)
    truths[:6, 0] = torch.nan  # all of the first batch
    task = Regression(
        nn.Identity(), mean=[offset] * 2, std=[unit] * 2, metrics=["PearsonCorrCoef"] * (unit == 1)
    )
    trainer = Trainer(
        accelerator="cpu", logger=False, enable_progress_bar=False, precision="64-true"
    )
    (scores,) = trainer.test(
        task, [zip(outputs.split(5), truths.split(5), strict=True)], verbose=False
    )
    for column, rows in enumerate([slice(6, None), slice(None)]):
        truth, value = truths[rows, column].numpy(), (offset + unit * outputs[rows, column]).numpy()
        expected = {
            "mae": np.abs(value - truth).mean(),
            "rmse": np.mean((value - truth) ** 2) ** 0.5,
        }
        expected["r2"] = 1 - expected["rmse"] ** 2 / truth.var()
        expected |= {"pearson_corr_coef": np.corrcoef(truth, value)[0, 1]} if unit == 1 else {}
        assert {k: scores[f"test/{k}/label_{column}"] for k in expected} == pytest.approx(
            expected, rel=1e-4
        )
    assert scores["test/mae"] == pytest.approx(
        (scores["test/mae/label_0"] + scores["test/mae/label_1"]) / 2
    )
