import numpy as np
import pytest
import torch

from helpers import by_coordinate
from sparselight.datamodules import Collate, Pendigits, Sample, StrokeEncoder
from sparselight.datamodules.splits.splitting import stratified_draw


def draw(points, strokes=None, **options):
    sample = Sample(np.array(points, float), 0, strokes=strokes and np.array(strokes))
    return Collate(StrokeEncoder(**{"size": 5, "extent": 4, **options}))([sample]).inputs


def table(samples):
    return np.stack([s.points.ravel() for s in samples]).astype(float), np.array(
        [s.label for s in samples]
    )


def test_the_official_split_scores_the_published_nearest_neighbour_figure():
    splits = Pendigits(encoder=StrokeEncoder(), val_fraction=0).splits
    (train, known), (test, truth) = table(splits.train), table(splits.test)
    nearest = ((train**2).sum(1) - 2 * test @ train.T).argmin(1)
    assert (len(train), len(test)) == (7494, 3498)
    assert (known[nearest] == truth).mean() == pytest.approx(0.9774, abs=5e-5)


def test_validation_comes_from_the_training_rows():
    whole, carved = (Pendigits(encoder=StrokeEncoder(), val_fraction=f).splits for f in (0, 0.1))
    assert len(carved.val) == 749
    assert sorted(table([*carved.train, *carved.val])[0].tolist()) == sorted(
        table(whole.train)[0].tolist()
    )


def test_a_stratified_draw_takes_a_share_of_small_classes_and_empties_none():
    labels = np.repeat(np.arange(100), 3)
    kept, drawn = stratified_draw(labels, 0.1, seed=0)
    assert (len(drawn), len(set(labels[kept]))) == (30, 100)


def test_a_line_is_drawn_upright_with_its_direction():
    assert by_coordinate(draw([[0, 0], [0, 9]])) == {(0, row, 2): [0, 1, 1] for row in range(5)}
    assert by_coordinate(draw([[0, 9], [9, 9], [9, 0]], [0, 0, 1])) == {
        **{(0, 0, column): [1, 0, 1] for column in range(5)},
        (0, 4, 4): [0, 0, 1],
    }


def test_a_drawing_with_no_extent_is_a_dot():
    assert (
        by_coordinate(draw([[7, 7]])) == by_coordinate(draw([[7, 7]] * 3)) == {(0, 2, 2): [0, 0, 1]}
    )


def test_lines_have_no_gaps():
    for _ in range(20):
        cells = draw(torch.rand(2, 2).tolist(), size=31, extent=24).coords[:, 1:].float()
        neighbours = (torch.cdist(cells, cells, p=torch.inf) == 1).sum(1)
        assert (neighbours < 2).sum() <= 2
