"""Reading PTX."""

import numpy as np

from format_samples import PTX, PTX_HEAD
from sparselight.datamodules import read_cloud
from sparselight.datamodules.formats.remarks import collecting


def test_ptx_scans_are_moved_by_their_transforms(write):
    second = PTX_HEAD.replace("10 0 0", "20 0 0") + "0 0 0 0.5\n" * 2 + "1 2 3 0.75\n"
    with collecting() as remarks:
        cloud = read_cloud(write("a.ptx", PTX + second))
    assert cloud.points.tolist() == [[8, 1, 3], [5, 4, 6], [18, 1, 3]]
    assert list(cloud.fields) == ["intensity", "red", "green", "blue", "scan"]
    np.testing.assert_array_equal(cloud.fields["blue"], [9, 3, np.nan])
    assert (cloud.fields["scan"].tolist(), [count for _, count in remarks]) == ([0, 0, 1], [1, 2])
