"""Means over classes, ties between logits, and the means of the ShapeNet part benchmark."""

import numpy as np
import pytest
import torch
from torch import nn

import sparselight as sl
from run_files import rows
from sparselight.callbacks import Confusion
from sparselight.datamodules import Classes, PointBatch
from sparselight.tasks import Classification, Segmentation, Sums


def scores_of(task, logits, targets):
    sums = Sums()
    task.score_outputs(logits, Classes(targets), sums)
    return {name: float(value) for name, value in task.scores(sums.pop_totals()).items()}


def one_point_of_an_absent_class():
    targets = torch.arange(10_000) % 2
    logits = nn.functional.one_hot(targets, 3).float()
    logits[0, 2] = 2
    return logits, targets


def test_one_wrong_point_costs_one_point_of_mean_iou():
    metrics = {"recall": {"type": "Recall", "average": "none"}}
    scores = scores_of(
        Segmentation(nn.Identity(), metrics=metrics), *one_point_of_an_absent_class()
    )
    assert scores["mean_iou"] == scores["recall"] == pytest.approx((4999 / 5000 + 1) / 2)
    assert not {"iou/2", "recall/2"} & scores.keys()


def test_macro_means_and_their_table_leave_out_an_absent_class(tmp_path):
    from pytorch_lightning import Trainer

    loader = torch.utils.data.DataLoader([one_point_of_an_absent_class()], None)
    trainer = Trainer(accelerator="cpu", logger=False, callbacks=[Confusion(folder=tmp_path)])
    (scores,) = trainer.test(Classification(nn.Identity()), loader, verbose=False)
    assert scores["test/macro_precision"] == 1
    assert scores["test/macro_recall"] == pytest.approx((4999 / 5000 + 1) / 2)
    assert [row["recall"] for row in rows(tmp_path / "test_classes.csv")] == ["0.9998", "1.0", ""]


@pytest.mark.parametrize("spacing", [0, 1e-9, 1000])
def test_top_5_ranks_the_logits_and_gives_ties_to_the_earlier_class(spacing):
    logits = (torch.randint(4, (200, 40), generator=torch.manual_seed(0)) * spacing).float()
    targets = torch.arange(200) % 8
    order = np.argsort(-logits.numpy(), axis=1, kind="stable")
    task = Classification(nn.Identity(), metrics={"top3": {"type": "Accuracy", "top_k": 3}})
    scores = scores_of(task, logits, targets)
    for name, count in (("accuracy", 1), ("top3", 3), ("top5_accuracy", 5)):
        expected = (order[:, :count] == targets.numpy()[:, None]).any(axis=1).mean()
        assert scores[name] == pytest.approx(expected)


def test_part_segmentation_takes_the_mean_over_shapes():
    parts = {"cap": [0, 1], "lamp": [2, 3, 4], "mug": [5]}
    classes = [f"{name}_{part}" for name, own in parts.items() for part in own]
    shapes = [("cap", [0, 1, 1, 0, -1]), ("lamp", [2, 2, 3]), ("lamp", [4]), ("mug", [-1, -1])]
    generator, ious, logits = np.random.default_rng(0), {}, []
    for name, labels in shapes:
        logits.append(generator.normal(size=(len(labels), len(classes))))
        predicted = np.array(parts[name])[logits[-1][:, parts[name]].argmax(axis=1)]
        pairs = [pair for pair in zip(labels, predicted, strict=True) if pair[0] >= 0]
        unions = {part: sum(part in pair for pair in pairs) for part in parts[name]}
        each = [pairs.count((part, part)) / n if n else 1 for part, n in unions.items()]
        if pairs:
            ious.setdefault(name, []).append(np.mean(each))

    coords = [(n, row) for n, (_, labels) in enumerate(shapes) for row in range(len(labels))]
    x = sl.SparseTensor(torch.tensor(np.concatenate(logits)), torch.tensor(coords))
    targets = torch.tensor([label for _, labels in shapes for label in labels])
    task, sums = sl.tasks.PartSegmentation(nn.Identity(), classes=classes), Sums()
    task.step(PointBatch(x, targets, torch.arange(len(targets))), sums)
    scores = task.scores(sums.pop_totals())
    assert scores["shape_iou"] == pytest.approx(np.mean(ious["cap"] + ious["lamp"]))
    assert scores["category_iou"] == pytest.approx((ious["cap"][0] + np.mean(ious["lamp"])) / 2)
    assert "category_iou/mug" not in scores
