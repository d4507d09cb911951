"""The scores of objects, against torchmetrics and a count by hand."""

import numpy as np
import pytest
import torch
from torchmetrics.detection import PanopticQuality

from sparselight.prediction.objects.decoders import OFFSETS, ObjectDecoder
from sparselight.prediction.objects.matching import Matching, Outcome
from sparselight.tasks.grouping_choices import GroupingChoices
from sparselight.tasks.object_scores import ObjectScores

DECODER = ObjectDecoder(["road", "car", "sky", "pole"], True, ["car", "pole"], {"cell": [1.0]})
THINGS = [1, 3]


def scene(seed):
    """True and predicted classes and numbers. Two classes share their numbers."""
    generator = np.random.default_rng(seed)
    segments = np.array([(0, 0), (2, 4), (-1, 0), *((c, n) for c in THINGS for n in range(1, 6))])
    true = generator.choice(len(segments), 900, p=generator.dirichlet([3] * len(segments)))
    is_wrong = generator.random(900) < generator.random(len(segments))[true] * 0.7
    found = np.where(is_wrong, generator.integers(0, len(segments), 900), true)
    classes = np.where(found == 2, 1, segments[found, 0])  # an object mostly where no label is
    return segments[true], np.column_stack([classes, found])


def add(scores, scan, true, found, rows=slice(None)):
    """Let each predicted object's points vote for a place of its own."""
    places = np.column_stack([np.full(len(true), scan), true[:, 1], 100.0 * found[:, 1]])
    arrays = {"labels": found[:, 0], "probabilities": np.eye(4)[found[:, 0]]}
    arrays[OFFSETS] = np.zeros((len(true), 1))
    scores.update({key: own[rows] for key, own in arrays.items()}, places[rows], true[rows, 0])


def by_hand(scenes):
    right = wrong = 0
    best = []
    for true, found in scenes:
        known = true[:, 0] >= 0
        objects = [
            [
                (own[0], (both == own).all(axis=1))
                for own in np.unique(both, axis=0)
                if own[0] in THINGS
            ]
            for both in (true, found)
        ]
        ious = np.array(
            [
                [(c == d) * (a & b).sum() / (a | b & known).sum() for d, b in objects[1]]
                for c, a in objects[0]
            ]
        )
        is_counted = np.array([known[mask].mean() >= 0.5 for _, mask in objects[1]])
        right += (ious > 0.5).sum()
        wrong += (is_counted & (ious.max(axis=0) <= 0.5)).sum()
        best += ious.max(axis=1).tolist()
    precision, recall = right / (right + wrong), right / len(best)
    f1 = 2 * precision * recall / (precision + recall)
    return {"f1": f1, "precision": precision, "recall": recall, "mean_coverage": np.mean(best)}


@pytest.mark.parametrize("seed", range(3))
def test_scans_in_tiles_score_as_torchmetrics_and_a_count_by_hand_say(seed):
    scenes, scores = [scene(3 * seed + n) for n in range(3)], ObjectScores(DECODER, True)
    for rows in (slice(400), slice(400, None)):
        for scan, (true, found) in enumerate(scenes):
            add(scores, scan, true, found, rows)
    ours = {name: float(value) for name, value in scores.compute().items()}

    true, found = (torch.from_numpy(np.stack(both)) for both in zip(*scenes, strict=True))
    quality = float(PanopticQuality(THINGS, [0, 2])(found, true))
    expected = by_hand(scenes) | {"panoptic_quality": quality}
    assert 0.2 < expected["f1"] < 0.95
    assert {name: ours[name] for name in expected} == pytest.approx(expected, abs=1e-6)


def test_without_a_true_object_there_is_no_score_and_without_a_found_one_it_is_zero():
    road, car = np.zeros((9, 2), int), np.ones((9, 2), int)
    for true, found, expected in [(road, car, np.nan), (car, road, 0), (car, car, 1)]:
        add(scores := ObjectScores(DECODER, False), 0, true, found)
        results = [scores.compute()[name] for name in ("f1", "recall", "panoptic_quality")]
        assert results == pytest.approx([expected] * 3, nan_ok=True)


def test_validation_chooses_a_grouping_that_drops_specks():
    true = np.column_stack(
        [np.repeat([1, 0], [600, 40]), np.repeat([1, 2, 3, 0], [200] * 3 + [40])]
    )
    found = np.column_stack([np.ones(640, int), np.append(true[:600, 1], 4 + np.arange(40) // 4)])
    choices, chosen = GroupingChoices({}), []
    scores = ObjectScores(DECODER, False, choices.among([4]), choices.finest([4]), chosen.append)
    add(scores, 0, true, found)
    assert scores.compute()["f1"] == 1
    assert 10 <= chosen[0].min_points <= 100


def test_each_object_has_an_outcome():
    rows = np.array(
        [
            (1, 1, 10, Outcome.FOUND),
            (2, 0, 10, Outcome.MISSED),
            *((3, n, 10, Outcome.SPLIT) for n in (2, 3, 4)),
            *((n, 5, 10, Outcome.MERGED) for n in (4, 5)),
            (0, 6, 10, Outcome.SPURIOUS),
            (-1, 7, 10, -1),
            (0, 0, 10, -1),
        ]
    )
    of_rows, counts = Matching(*rows.T[:3]).outcomes()
    assert of_rows.tolist() == rows[:, 3].tolist()
    assert counts.tolist() == [1, 1, 1, 2, 1]
