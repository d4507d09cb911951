"""Reading glTF, by its specification and against trimesh."""

import json
import sys

import numpy as np
import pytest
import trimesh

from format_samples import HALF, SQUARE, gltf
from sparselight.datamodules import DataError, read_cloud
from sparselight.datamodules.formats.meshes.gltf_file import buffer_files
from sparselight.datamodules.formats.remarks import collecting


@pytest.fixture
def read_gltf(write):
    return lambda document: read_cloud(write("a.gltf", json.dumps(document)))


@pytest.mark.parametrize("suffix", ["glb", "gltf"])
def test_a_gltf_scene_reads_as_trimesh_places_it(write, suffix):
    scene, moved = trimesh.Scene(), trimesh.transformations.compose_matrix
    scene.add_geometry(trimesh.creation.box(), "a", "box", transform=moved(angles=[1, 2, 3]))
    scene.graph.update("b", "a", matrix=moved([1, 2, 3], translate=[5, 0, 0]), geometry="box")
    files = scene.export(None, suffix)
    if suffix == "glb":
        path = write("a.glb", files)
    else:
        paths = {name: write(name, content) for name, content in files.items()}
        path = paths.pop("model.gltf")
        assert sorted(buffer_files(path)) == sorted(paths.values())
    cloud = read_cloud(path)
    ours, theirs = cloud.points[cloud.faces], scene.to_mesh().triangles
    np.testing.assert_allclose(np.sort(ours, axis=0), np.sort(theirs, axis=0), atol=1e-6)


@pytest.mark.parametrize("rotation", [[0.1, -0.7, 0.5, 0.5], [1, 2, 3, 4], [0, 0, 0, 0]])
def test_a_gltf_node_rotates_as_in_trimesh_without_needing_it(read_gltf, monkeypatch, rotation):
    matrix = trimesh.transformations.quaternion_matrix(np.roll(rotation, 1))[:3, :3]
    monkeypatch.setitem(sys.modules, "trimesh", None)
    axes = {"POSITION": np.eye(3, dtype=np.float32)}
    cloud = read_gltf(gltf(axes, node={"rotation": rotation}))
    np.testing.assert_allclose(cloud.points, matrix.T, atol=1e-12)


@pytest.mark.parametrize(
    ("mode", "indices", "faces"),
    [
        (4, [0, 1, 2, 2, 3, 0], [[0, 1, 2], [2, 3, 0]]),
        (5, [0, 1, 3, 2], [[0, 1, 3], [3, 1, 2]]),
        (6, None, [[0, 1, 2], [0, 2, 3]]),
    ],
)
def test_gltf_triangles_strips_and_fans(read_gltf, mode, indices, faces):
    assert read_gltf(gltf(indices=indices, mode=mode)).faces.tolist() == faces


def test_gltf_points_keep_their_fields(read_gltf):
    attributes = {
        "COLOR_0": np.full((4, 3), [65535, 0, 257], np.uint16),
        "NORMAL": np.full((4, 3), [HALF, HALF, 0], np.float32),
        "_CLASSIFICATION": np.array([2, 6, 9, 1], np.uint8),
        "TEXCOORD_0": np.zeros((4, 2), np.float32),
    }
    node = {"scale": [3, 4, 1], "rotation": [0, 0, HALF, HALF], "translation": [10, 0, 0]}
    with collecting() as remarks:
        cloud = read_gltf(gltf(attributes, [1, 2], mode=0, node=node))
    np.testing.assert_allclose(cloud.points, [[10, 3, 0], [6, 3, 0]], atol=1e-12)
    last = {name: values[1] for name, values in cloud.fields.items()}
    expected = {"red": 255, "green": 0, "blue": 1, "nx": -0.6, "ny": 0.8, "nz": 0}
    assert last == pytest.approx(expected | {"classification": 9})
    assert (cloud.faces, [count for _, count in remarks]) == (None, [4, 2])


@pytest.mark.parametrize(("node", "weight"), [({}, 0.5), ({"weights": [2]}, 2)])
def test_gltf_morph_targets_move_the_points_by_their_weights(read_gltf, node, weight):
    shifts = np.arange(SQUARE.size, dtype=np.float32).reshape(SQUARE.shape)
    document = gltf({"_SHIFTS": shifts}, mode=0, node=node)
    (mesh,) = document["meshes"]
    mesh["weights"] = [0.5]
    mesh["primitives"][0] |= {"attributes": {"POSITION": 0}, "targets": [{"POSITION": 1}]}
    assert read_gltf(document).points.tolist() == (SQUARE + weight * shifts).tolist()


@pytest.mark.parametrize("has_base", [True, False])
def test_a_sparse_gltf_array(read_gltf, has_base):
    document = gltf({"_A": np.full(3, 7, np.float32), "_B": np.array([2], np.uint8)}, mode=0)
    document["meshes"][0]["primitives"][0]["attributes"] = {"POSITION": 0.0}
    places = {"bufferView": 2, "componentType": 5121}
    document["accessors"][0]["sparse"] = {
        "count": 1,
        "indices": places,
        "values": {"bufferView": 1},
    }
    if not has_base:
        del document["accessors"][0]["bufferView"]
    expected = SQUARE * has_base
    expected[2] = 7
    assert read_gltf(document).points.tolist() == expected.tolist()


def test_quantised_and_interleaved_gltf_positions(read_gltf):
    document = gltf({"POSITION": np.array([[9, 0, 51, 255], [9, 255, 0, 0]], np.uint8)}, mode=0)
    document["bufferViews"][0]["byteStride"] = 4
    document["accessors"][0] |= {"type": "VEC3", "byteOffset": 1, "normalized": True}
    assert read_gltf(document).points.tolist() == [[0, 0.2, 1], [1, 0, 0]]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"extensionsRequired": ["KHR_draco_mesh_compression"]}, "compressed with KHR_draco"),
        ({"asset": {"version": "1.0"}}, "expected glTF 2"),
        ({"nodes": [{"children": [0]}]}, "its own ancestor"),
        ({"nodes": [{"mesh": -1}]}, "lacks an entry"),
        ({"nodes": [{"mesh": 0, "translation": [0, None, 0]}]}, ": the transform of node 0 is not"),
        ({"nodes": [{"mesh": "0"}]}, "not of the type that glTF asks for"),
        ({"buffers": [{"uri": "absent.bin"}]}, "absent.bin is missing"),
        ({"buffers": [{"uri": "../a.bin"}]}, "not a file within its folder"),
        ({"buffers": [{"uri": "file:a.bin"}]}, "not a file within its folder"),
        ({"accessors": [gltf()["accessors"][0] | {"count": 5}]}, "claims 5 .* room for 4"),
        ({"accessors": [gltf()["accessors"][0] | {"count": 10**10}]}, "the limit is"),
        (gltf(indices=[0, 1, 4]), "expected indices below a mesh's 4"),
        (gltf({"_A": np.zeros(3, np.uint8)}), "expected a _A for each"),
        (gltf(mode=1), "no triangles and no points"),
    ],
)
def test_a_gltf_that_cannot_be_read_rightly_is_refused(read_gltf, change, message):
    with pytest.raises(DataError, match=f"a.gltf.*{message}") as refusal:
        read_gltf(gltf() | change)
    assert str(refusal.value).count("a.gltf") == 1
