"""Reading E57."""

import sys

import numpy as np
import pye57
import pytest
from pye57 import libe57

from format_samples import HALF
from sparselight.datamodules import DataError, read_cloud
from sparselight.datamodules.formats.remarks import collecting


def write_e57(path, *scans):
    """Each scan is its fields and its pose. pye57's own writer knows too few fields."""
    with pye57.E57(str(path), mode="w") as survey:
        file = survey.image_file
        file.extensionsAdd("nor", "http://www.libe57.org/E57_NOR_surface_normals.txt")
        for fields, pose in scans:
            prototype, buffers = libe57.StructureNode(file), libe57.VectorSourceDestBuffer()
            arrays = {name: np.array(values, np.float64) for name, values in fields.items()}
            for name, array in arrays.items():
                is_whole = isinstance(fields[name][0], int)
                prototype.set(
                    name,
                    libe57.IntegerNode(file, 0, 0, 65535)
                    if is_whole
                    else libe57.FloatNode(file, 0.0),
                )
                buffers.append(libe57.SourceDestBuffer(file, name, array, len(array), True, True))
            scan, pose_node = libe57.StructureNode(file), libe57.StructureNode(file)
            for part, numbers in pose.items():
                node = libe57.StructureNode(file)
                for name, number in numbers.items():
                    node.set(name, libe57.FloatNode(file, float(number)))
                pose_node.set(part, node)
            points = libe57.CompressedVectorNode(file, prototype, libe57.VectorNode(file, True))
            scan.set("pose", pose_node)
            scan.set("points", points)
            survey.data3d.append(scan)
            writer = points.writer(buffers)
            writer.write(len(array))
            writer.close()
    return path


def cartesian(*points):
    return dict(
        zip(("cartesianX", "cartesianY", "cartesianZ"), np.array(points, float).T, strict=True)
    )


def test_e57_scans_are_moved_by_their_poses(tmp_path):
    normal = {"nor:normalX": [1.0], "nor:normalY": [0.0], "nor:normalZ": [0.0]}
    pose = {
        "rotation": {"x": 0, "y": 0, "z": HALF, "w": HALF},
        "translation": {"z": 0, "y": 6277550.01, "x": 10},
    }
    scans = (cartesian([1, 2, 3]) | normal, pose), (cartesian([4, 5, 6]), {})
    cloud = read_cloud(write_e57(tmp_path / "é.e57", *scans))
    np.testing.assert_allclose(cloud.points, [[8, 6277551.01, 3], [4, 5, 6]], rtol=0, atol=1e-6)
    np.testing.assert_allclose(cloud.fields["ny"], [1, np.nan])
    assert (cloud.fields["scan"].tolist(), cloud.metres) == ([0, 1], (1, 1, 1))


def test_e57_spherical_points_wide_colours_and_invalid_marks(tmp_path):
    fields = {
        "sphericalRange": [2.0, 3.0, 4.0],
        "sphericalAzimuth": [np.pi / 2, 0.0, 0.0],
        "sphericalElevation": [0.0, 0.0, np.pi / 2],
        "sphericalInvalidState": [0, 1, 0],
        "colorRed": [65535, 1, 300],
        "intensity": [0.5, 0.5, 0.5],
        "isIntensityInvalid": [0, 0, 1],
    }
    with collecting() as remarks:
        cloud = read_cloud(write_e57(tmp_path / "a.e57", (fields, {})))
    np.testing.assert_allclose(cloud.points, [[0, 2, 0], [0, 0, 4]], atol=1e-12)
    np.testing.assert_equal(cloud.fields, {"red": [65535, 300], "intensity": [0.5, np.nan]})
    assert remarks == [("point(s) marked as invalid", 1)]


def test_a_damaged_e57_is_refused(tmp_path, write):
    data = write_e57(tmp_path / "whole.e57", (cartesian([1, 2, 3]), {})).read_bytes()
    for damaged in (data[:-100], data[:100] + b"oops" + data[104:], b"x y z"):
        with pytest.raises(DataError, match=r"a\.e57: [^\n]*$"):
            read_cloud(write("a.e57", damaged))


def test_a_missing_library_is_named(write, monkeypatch):
    monkeypatch.setitem(sys.modules, "pye57", None)
    with pytest.raises(DataError, match="needs pye57, from the formats extra"):
        read_cloud(write("a.e57", b"ASTM-E57"))
