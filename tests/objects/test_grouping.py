"""Votes into objects, against a search through all pairs."""

import numpy as np
import pytest

from groves import same_objects
from sparselight.prediction.objects.decoders import OFFSETS, ObjectDecoder
from sparselight.prediction.objects.grouping import Clusters, Grouping
from sparselight.prediction.objects.merging import nearest_larger
from sparselight.prediction.objects.numbering import Numbering
from sparselight.prediction.objects.peaks import find_peaks
from sparselight.tasks.grouping_choices import GroupingChoices


def peaks_by_brute_force(cells, counts):
    gaps = np.abs(cells[:, None] - cells[None])
    density = np.array([6, 4, 1, 0])[gaps.clip(max=3)].prod(axis=2) @ counts
    ranks = np.argsort(np.lexsort([*cells.T[::-1], density]))
    touching, linked = (np.where(gaps.max(axis=2) <= n, ranks, -1).argmax(axis=1) for n in (1, 2))
    step, peaks = (
        np.where(touching == np.arange(len(cells)), linked, touching),
        np.arange(len(cells)),
    )
    for _ in range(16):
        peaks = step[peaks]
    return peaks


@pytest.mark.parametrize(("dim", "side"), [(1, 900), (2, 30), (3, 14)])
def test_peaks_are_those_of_a_search_through_all_pairs(dim, side):
    generator = np.random.default_rng(dim)
    cells = generator.permutation(np.unique(generator.integers(-side, 0, (400, dim)), axis=0))
    counts = generator.integers(1, 4, len(cells))
    assert np.array_equal(find_peaks(cells, counts), peaks_by_brute_force(cells, counts))


def test_each_cluster_finds_the_nearest_larger_one_whatever_their_sizes():
    generator = np.random.default_rng(0)
    counts, centres = generator.permutation(300) + 1.0, generator.uniform(-40, 40, (300, 3))
    shapes = generator.normal(size=(300, 3, 3)) * generator.lognormal(0, 1, (300, 1, 1))
    covariances = shapes @ shapes.swapaxes(1, 2)
    products = covariances * counts[:, None, None] * 4
    clusters = Clusters(counts, counts, centres * counts[:, None], products, counts[:, None])
    nearest, distances = nearest_larger(clusters, Grouping([2, 2, 2], merge=3))

    steps = centres[:, None] - centres[None]
    inverses = np.linalg.inv((covariances[:, None] + covariances[None]) / 2 + np.eye(3) / 2)
    all_pairs = np.sqrt(np.einsum("abi,abij,abj->ab", steps, inverses, steps))
    all_pairs[counts[:, None] >= counts] = np.inf
    is_near = all_pairs.min(axis=1) < 3
    assert 30 < is_near.sum() < 270
    assert np.array_equal(nearest, np.where(is_near, all_pairs.argmin(axis=1), np.arange(300)))
    assert np.allclose(distances, all_pairs.min(axis=1).clip(max=3))


def numbered(points, offsets, parts=None, things=None, **grouping):
    decoder = ObjectDecoder("abc", True, "bc", {"cell": [0.25] * points.shape[1]} | grouping)
    labels = np.ones(len(points), int) if things is None else things
    arrays = {"labels": labels, "probabilities": np.eye(3)[labels], OFFSETS: offsets}
    numbering, tickets = Numbering(decoder), np.zeros(len(points), int)
    for rows in parts or [slice(None)]:
        tickets[rows] = numbering.add(points[rows], {k: own[rows] for k, own in arrays.items()})
    found = numbering.finish()
    return *numbering.redeem(tickets, labels), found


def test_noisy_votes_give_the_same_numbers_in_tiles_and_in_any_order():
    generator = np.random.default_rng(0)
    points = generator.random((6000, 2)) * 60
    offsets = np.round(points / 3) * 3 - points + generator.normal(0, 0.5, points.shape)
    whole, _, found = numbered(points, offsets, min_points=3)
    assert len(found.numbers) > 100
    tiles = (points // 21) @ (1, 3)
    parts = [np.flatnonzero(tiles == tile)[::-1] for tile in (4, 0, 8, 1, 2, 3, 5, 6, 7, 99)]
    assert np.array_equal(numbered(points, offsets, parts, min_points=3)[0], whole)


def test_one_setting_keeps_small_neighbours_apart_and_a_large_object_whole():
    generator = np.random.default_rng(0)
    centres = np.repeat([[0, 0], [1.5, 0], [30, 0]], 300, axis=0)
    offsets = generator.normal(size=(900, 2)) * np.repeat([0.2, 0.2, 2], 300)[:, None]
    points = centres - offsets
    offsets[-100:] += (3, 0)  # twice as far as the small ones are apart
    assert same_objects(numbered(points, offsets)[0], np.repeat([1, 2, 3], 300))
    assert numbered(points, offsets, merge=0)[0].max() == 4


def test_an_object_has_one_class_and_small_groups_strays_and_stuff_have_no_number():
    points = np.array([[0.0, 0]] * 5 + [[9, 9]] * 2 + [[1e30, -1e25]] * 3 + [[0, 0]] * 2)
    offsets, things = np.zeros((12, 2)), np.array([2, 2, 2, 1, 1, 1, 1, 1, 1, 1, 0, 1])
    offsets[-1] = np.nan
    numbers, labels, found = numbered(points, offsets, things=things, min_points=3)
    assert numbers.tolist() == [1] * 5 + [0] * 2 + [2] * 3 + [0] * 2
    assert labels.tolist() == [2] * 5 + [1] * 5 + [0, 1]
    assert found.confidences.tolist() == [0.6, 1]


def test_no_vote_gives_no_object():
    numbers, _, found = numbered(np.ones((3, 3)), np.ones((3, 3)), things=np.zeros(3, int))
    assert not numbers.any()
    assert not len(found.numbers)


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"min_point": 3}, "min_points"),
        ({"min_points": 0}, "grouping.min_points"),
        ({"merge": 99}, "from 0 to 10"),
        ({"cell": "fine"}, "lengths above 0"),
        ({"cell": [1, 2]}, "one length or 3"),
    ],
)
def test_wrong_settings_are_refused(given, words):
    with pytest.raises(ValueError, match=words):
        GroupingChoices(given).among([1, 1, 1])


def test_given_settings_are_not_chosen():
    choices = GroupingChoices({"cell": 0.3, "min_points": 7}).among([1, 1, 2]).ravel()
    assert {(*own.cell, own.min_points) for own in choices} == {(0.3, 0.3, 0.3, 7)}
    assert len({own.merge for own in choices}) == len(choices) > 1
