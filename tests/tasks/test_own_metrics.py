"""The tasks' own scores are those of torchmetrics, and a step does not wait for the GPU."""

import math

import pytest
import torch
from torch import nn
from torchmetrics.functional import (
    classification,
    mean_absolute_error,
    mean_squared_error,
    r2_score,
)

import sparselight as sl
from pretending import pretend_gpu
from sparselight.tasks import Classification, Regression, Segmentation, Sums


def scores_of(task, batches):
    sums = Sums()
    for outputs, targets in batches:
        task.score_outputs(outputs, target_of(targets), sums)
    return task.scores(sums.pop_totals())


def target_of(values):
    kind = sl.datamodules.Values if values.is_floating_point() else sl.datamodules.Classes
    return kind(values)


def in_batches(*tensors):
    """One is empty."""
    return list(zip(*(tensor.split([5, 0, 1, len(tensor) - 6]) for tensor in tensors), strict=True))


def classes_example(classes):
    """With ties, a batch that is all ignored, and a last class that is never present or predicted."""
    logits, targets = torch.randint(3, (90, classes)).float(), torch.randint(-1, classes - 1, (90,))
    logits[:, -1], targets[:5] = -9, -1
    return logits, targets


@pytest.mark.parametrize("classes", [2, 4, 9])
def test_class_scores_are_exactly_those_of_torchmetrics(classes):
    logits, targets = classes_example(classes)
    counted = (logits.softmax(1)[targets >= 0], targets[targets >= 0], classes)
    scores = scores_of(Classification(nn.Identity()), in_batches(logits, targets))
    assert scores["accuracy"] == classification.multiclass_accuracy(*counted, "micro")

    scores = scores_of(Segmentation(nn.Identity()), in_batches(logits, targets))
    iou = classification.multiclass_jaccard_index(
        *counted, "none", validate_args=False, zero_division=math.nan
    )
    assert [scores[f"iou/{number}"] for number in range(classes - 1)] == list(iou[:-1])
    assert f"iou/{classes - 1}" not in scores
    assert scores["mean_iou"] == iou.nanmean()


@pytest.mark.parametrize("rows", [0, 3])
@pytest.mark.parametrize("task", [Classification, Segmentation])
def test_without_a_label_every_score_is_nan(task, rows):
    scores = scores_of(task(nn.Identity()), [(torch.randn(rows, 3), torch.full((rows,), -1))])
    assert {*task.headline} <= scores.keys()
    assert all(score.isnan() for score in scores.values())


def test_regression_scores_are_those_of_torchmetrics():
    outputs, targets = torch.randn(2, 40, 3, dtype=torch.float64)
    targets[torch.rand(40) < 0.4, 0] = targets[1:, 1] = targets[:, 2] = math.nan
    task = Regression(nn.Identity())
    task.output_decoder = sl.prediction.ValueDecoder(["some", "one", "none"])
    scores = scores_of(task, in_batches(outputs, targets))
    known = [both[~targets[:, 0].isnan(), 0] for both in (outputs, targets)]
    expected = [mean_absolute_error(*known), mean_squared_error(*known, False), r2_score(*known)]
    torch.testing.assert_close([scores[f"{name}/some"] for name in task.headline], expected)
    assert scores["mae/one"] == (outputs - targets)[0, 1].abs()
    assert all(scores[name].isnan() for name in ("r2/one", "r2/none", "mae/none", "rmse/none"))


def test_a_subclass_keeps_its_own_objective():
    class Doubled(Classification):
        def objective(self, outputs, targets, sums):
            return 2 * super().objective(outputs, targets, sums)

    batch = (torch.randn(4, 3), torch.arange(4) - 1)
    expected = 2 * nn.functional.cross_entropy(*batch, ignore_index=-1)
    torch.testing.assert_close(Doubled(nn.Identity()).step(batch, Sums())["loss"], expected)


TWO_METRICS = {
    "metrics": {
        "one": {"type": "HingeLoss", "validate_args": False},
        "two": {"type": "HingeLoss", "validate_args": False},
    }
}


def waits_of(task, targets):
    """In the second step, forward and backward."""
    gpu, sums = pretend_gpu(), Sums()
    outputs = torch.randn(len(targets), 3, requires_grad=True)
    for _ in range(2):
        with gpu.running() as counts:
            if isinstance(task, Segmentation):
                loss = task.score_outputs(outputs, target_of(targets), sums)["loss"]
            else:
                loss = task.step((outputs, targets), sums)["loss"]
            loss.backward()
    return counts.synchronisations


@pytest.mark.parametrize("task", [Classification, Segmentation])
@pytest.mark.parametrize(
    "options", [{}, {"class_weights": [1, 2, 3], "label_smoothing": 0.1}, {"loss": "focal"}]
)
def test_a_step_with_classes_never_waits(task, options):
    assert waits_of(task(nn.Identity(), **options), torch.arange(4) - 1) == {}


def test_a_step_of_regression_never_waits():
    task = Regression(nn.Identity(), mean=[1, 2, 3], std=[4, 5, 6])
    assert waits_of(task, torch.randn(4, 3).log()) == {}


def test_a_users_metrics_share_one_wait():
    waits = waits_of(Classification(nn.Identity(), **TWO_METRICS), torch.arange(4) - 1)
    assert sum(count for place, count in waits.items() if "tasks/" in place) == 1


def test_class_weights_that_validation_made_serve_training():
    task = Classification(nn.Identity(), class_weights=[0.25, 7])
    batch = (torch.randn(2, 2, requires_grad=True), torch.arange(2))
    with torch.inference_mode():
        task.step(batch, Sums())
    task.step(batch, Sums())["loss"].backward()
