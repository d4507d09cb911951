"""The targets of scans with objects, and what `auto` finds from them."""

import numpy as np
import pytest
import torch

from groves import BUSH, CORNER, GROUND, TREE, grove, save, save_groves
from sparselight.datamodules import DataError, Scans, VoxelEncoder
from sparselight.datamodules.transforms import Flip, Rotate, Scale

ALL_TRAINS = {"val_fraction": 0, "test_fraction": 0}


def test_an_object_that_a_crop_cuts_points_at_the_centre_of_all_of_it(small_pieces):
    points, numbers, _ = grove()
    save("scans/a.laz", points + CORNER, numbers)
    steps = [Rotate(), Flip(), Scale(0.3)]
    encoder = VoxelEncoder([0.2, 0.2, 0.5])
    data = Scans(
        "scans", instance="tree", crop_size=2, encoder=encoder, transforms=steps, **ALL_TRAINS
    )
    data.batch_size = 2
    torch.manual_seed(0)
    inputs, targets, inverse = next(iter(data.train_dataloader()))
    places, offsets = targets["scan_place"].values.numpy(), targets["to_centre"]
    matrices = offsets.from_grid[0][inputs.coords[inverse, 0]]
    votes = places[:, 2:] + (matrices @ offsets.values[..., None])[..., 0].numpy() - CORNER
    own = places[:, 1].astype(int)
    assert 0 < np.unique(own[own > 0], return_counts=True)[1].min() < 70  # of 90
    assert np.isnan(votes[own == 0]).all()
    for number in set(own) - {0}:
        assert np.abs(votes[own == number] - points[numbers == number].mean(axis=0)).max() < 1e-3


def test_classes_may_share_numbers_and_codes_may_share_a_class():
    points = np.array([[0, 0, 0], [2, 0, 0], [9, 0, 0], [9, 4, 0], [5, 5, 0], [6, 6, 0.0]])
    save(
        "scans/a.laz", points, np.array([1, 1, 1, 1, np.nan, -3]), [TREE, BUSH, 6, 6, TREE, GROUND]
    )
    classes = {"plant": [TREE, BUSH], "house": 6, "ground": GROUND}
    data = Scans(
        "scans", instance="tree", label_map=classes, crop_size=None, crs=False, **ALL_TRAINS
    )
    targets = data.splits.train[0].targets
    assert targets["to_centre"].values[:4].tolist() == [
        [1, 0, 0],
        [-1, 0, 0],
        [0, 2, 0],
        [0, -2, 0],
    ]
    assert targets["instance"].as_rows().tolist() == [1, 1, 1, 1, -1, -1]


@pytest.mark.parametrize(("wrong", "shown"), [(2.5, "2.5"), (1e300, "1e\\+300")])
def test_a_field_that_is_not_whole_numbers_is_an_error_that_names_the_file(wrong, shown):
    points, numbers, _ = grove()
    save("scans/a.laz", points + CORNER, np.append(numbers[:-1], wrong))
    with pytest.raises(DataError, match=f"a.laz.*needs whole numbers.*tree has {shown}"):
        Scans("scans", instance="tree").load()


def test_the_voxel_and_the_crop_follow_the_objects_size():
    found = []
    for name, scale in (("large", 1), ("small", 0.05)):
        points, numbers, _ = grove(8, 8)
        save(f"{name}/a.laz", points * scale, numbers, crs=None, scale=1e-4)
        data = Scans(name, instance="tree", encoder=VoxelEncoder("auto"))
        found.append([*data.resolved.encoder.voxel_size, data.resolved.crops.side])
    assert found[0][:3] == pytest.approx([2.4 / 8, 2.4 / 8, 4.8 / 8], rel=0.1)
    assert np.divide(*found) == pytest.approx(20, rel=0.1)


def test_validation_gets_a_scan_with_objects_if_two_have_any():
    save_groves("scans", [0] * 9 + [1, 3] + [0] * 9, columns=2)
    for seed in range(3):
        data = Scans("scans", instance="tree", split_seed=seed, test_fraction=0)
        for split in (data.splits.train, data.splits.val):
            assert any((own["instance"].as_rows() > 0).any() for own in data.targets_in(split))


def test_an_object_that_a_strip_cuts_is_scored_only_where_its_centre_is():
    points, numbers, _ = grove(seed=1)
    save("scans/a.laz", points + CORNER, numbers)
    sample = Scans("scans", instance="tree", val_fraction=0.37, test_fraction=0).splits.val[0]
    edge = sample.points[:, 0].min() - CORNER[0]
    inside = {n for n in set(numbers) - {0} if points[numbers == n, 0].mean() > edge}
    assert set(sample.targets["scan_place"].values[:, 1]) == inside | {0, -1}
    assert inside < set(sample.targets["instance"].values) - {0}
