"""Reading binvox."""

import numpy as np
import trimesh

from format_samples import BINVOX
from sparselight.datamodules import read_cloud
from sparselight.datamodules.formats.meshes.binvox import read_binvox_grid


def test_binvox_cells_are_placed_by_the_header(write):
    # The second cell of the file is one step along y, which runs fastest.
    assert read_cloud(write("a.binvox", BINVOX)).points.tolist() == [[11, 23, 31]]
    labelled = read_cloud(write("b.binvox", BINVOX.replace(b"\1\1\1", b"\1\5\1")))
    assert labelled.fields["value"].tolist() == [5]


def test_a_binvox_grid_reads_as_trimesh_wrote_it(write):
    grid = np.random.default_rng(0).random((12, 12, 12)) < 0.3
    grid[:3] = False  # a run of more than 255 cells
    data = trimesh.exchange.binvox.export_binvox(trimesh.voxel.VoxelGrid(grid))
    np.testing.assert_array_equal(read_binvox_grid(write("a.binvox", data)), grid)
