"""E57, glTF, binvox, PTX and InkML, and what is said of other formats."""

import base64
import json
import random
import sys

import numpy as np
import pye57
import pytest
import trimesh
from pye57 import libe57

from sparselight.datamodules import DataError, read_cloud
from sparselight.datamodules.formats.meshes.binvox import read_binvox_grid
from sparselight.datamodules.formats.meshes.gltf_file import buffer_files
from sparselight.datamodules.formats.pens.pen_files import read_drawings
from sparselight.datamodules.formats.remarks import collecting

SQUARE = np.array([[0, 0, 0], [1, 0, 0], [1, 1, 0], [0, 1, 0]], np.float32)
HALF = 0.5**0.5  # the sine and cosine in the quaternion of a quarter turn
# A quarter turn about z, and then a step of 10 along x.
PTX_HEAD = "1\n3\n10 0 0\n0 1 0\n-1 0 0\n0 0 1\n0 1 0 0\n-1 0 0 0\n0 0 1 0\n10 0 0 1\n"
PTX = PTX_HEAD + "1 2 3 0.5 7 8 9\n0 0 0 0.5\n4 5 6 0.25 1 2 3\n"
BINVOX = b"#binvox 1\ndim 2 2 2\ntranslate 10 20 30\nscale 4\ndata\n\0\1\1\1\0\6"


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


def gltf(attributes=None, indices=None, mode=4, node=None):
    """One primitive of SQUARE. Its arrays are numbered in the order in which they come."""
    arrays = {"POSITION": SQUARE} | (attributes or {})
    primitive = {"attributes": {name: place for place, name in enumerate(arrays)}, "mode": mode}
    if indices is not None:
        primitive["indices"] = len(arrays)
        arrays["indices"] = np.array(indices, np.uint16)
    document = {"asset": {"version": "2.0"}, "buffers": [], "bufferViews": [], "accessors": []}
    for place, array in enumerate(arrays.values()):
        uri = "data:application/octet-stream;base64," + base64.b64encode(array.tobytes()).decode()
        document["buffers"].append({"uri": uri, "byteLength": array.nbytes})
        document["bufferViews"].append({"buffer": place, "byteLength": array.nbytes})
        document["accessors"].append(
            {
                "bufferView": place,
                "componentType": {"B": 5121, "H": 5123, "f": 5126}[array.dtype.char],
                "type": "SCALAR" if array.ndim == 1 else f"VEC{array.shape[1]}",
                "count": len(array),
            }
        )
    scene = {"scenes": [{"nodes": [0]}], "nodes": [{"mesh": 0} | (node or {})]}
    return document | scene | {"meshes": [{"primitives": [primitive]}]}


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


def test_ptx_scans_are_moved_by_their_transforms(write):
    second = PTX_HEAD.replace("10 0 0", "20 0 0") + "0 0 0 0.5\n" * 2 + "1 2 3 0.75\n"
    with collecting() as remarks:
        cloud = read_cloud(write("a.ptx", PTX + second))
    assert cloud.points.tolist() == [[8, 1, 3], [5, 4, 6], [18, 1, 3]]
    assert list(cloud.fields) == ["intensity", "red", "green", "blue", "scan"]
    np.testing.assert_array_equal(cloud.fields["blue"], [9, 3, np.nan])
    assert (cloud.fields["scan"].tolist(), [count for _, count in remarks]) == ([0, 0, 1], [1, 2])


def ink(content):
    return f'<ink xmlns="http://www.w3.org/2003/InkML">\n{content}\n</ink>'


def truth(label):
    return f'<annotation type="truth">{label}</annotation>'


FORMAT = '<traceFormat><channel name="T"/><channel name="Y" orientation="-ve"/><channel name="X"/></traceFormat>'
TURN = '<canvasTransform xml:id="t"><mapping type="affine">{}<affine>0 -1 10, 2 0 0,</affine></mapping></canvasTransform>'
SWAP = '<bind source="X" column="2"/><bind source="Y" column="1"/>'
SYMBOLS = ink(
    truth("a+")
    + '<trace id="0">1 2, 3 4</trace><trace id="1">5 6,\'1\'1,"1"0</trace><trace id="2">0 0</trace>'
    + f'<traceGroup xml:id="0">{truth("Segmentation")}'
    + f'<traceGroup xml:id="4">{truth("a")}<traceView traceDataRef="0"/></traceGroup>'
    + f'<traceGroup xml:id="5">{truth("+")}<traceView traceDataRef="#1" from="2"/></traceGroup>'
    + "</traceGroup>"
)


@pytest.mark.parametrize(
    ("content", "stroke"),
    [
        ("<trace>1 2,\n3.5 4,</trace>", [[1, -2], [3.5, -4]]),
        (
            "<trace>1125 18432,'23'43,\"7\"-8,3-5</trace>",
            [[1125, -18432], [1148, -18475], [1178, -18510], [1211, -18540]],
        ),
        ("<trace>1 2,'1'1,**,!#A!0</trace>", [[1, -2], [2, -3], [3, -4], [10, 0]]),
        (FORMAT + "<trace>0 1 2, 9 3 4</trace>", [[2, 1], [4, 3]]),
        (
            f'<definitions><context xml:id="c">{FORMAT}</context></definitions><traceGroup contextRef="#c"><trace>0 1 2</trace></traceGroup>',
            [[2, 1]],
        ),
        ('<trace type="penUp">9 9</trace><trace>1 2</trace>', [[1, -2]]),
        (f"<context>{TURN.format('')}</context><trace>1 2, 3 4</trace>", [[8, -2], [6, -6]]),
        (f"<definitions>{TURN.format('')}</definitions><trace>1 2</trace>", [[1, -2]]),
        (
            f'<definitions>{TURN.format(SWAP)}<context xml:id="c" canvasTransformRef="#t"/></definitions><trace contextRef="#c">1 2</trace>',
            [[9, -4]],
        ),
    ],
)
def test_inkml_traces(write, content, stroke):
    (drawing,) = read_drawings(write("a.inkml", ink(truth("é") + content)))
    assert ([own.tolist() for own in drawing.strokes], drawing.label) == ([stroke], "é")


@pytest.mark.parametrize(
    "change", [("affine", "table"), ("2 0 0", "0 2 0"), ("10,", "10 1,"), ("2 0 0,", "")]
)
def test_an_inkml_mapping_that_cannot_be_applied_is_refused(write, change):
    content = f"<context>{TURN.format('').replace(*change)}</context><trace>1 2</trace>"
    with pytest.raises(DataError, match="line 2: its canvasTransform is no affine mapping"):
        read_drawings(write("a.inkml", ink(content)))


def test_each_labelled_inkml_group_is_a_drawing(write):
    with collecting() as remarks:
        drawings = read_drawings(write("a.inkml", SYMBOLS))
    assert [(d.key, d.label, [stroke.tolist() for stroke in d.strokes]) for d in drawings] == [
        ("4", "a", [[[1, -2], [3, -4]]]),
        ("5", "+", [[[6, -7], [8, -8]]]),
    ]
    assert remarks == [("trace(s) that are in no drawing", 1)]


def read_any(path):
    return read_drawings(path) if path.suffix == ".inkml" else read_cloud(path)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.binvox", BINVOX[:-2], "claims 8 cells, but the data has 2"),
        ("a.binvox", BINVOX + b"\1\1", "claims 8 cells, but the data has 9"),
        ("a.binvox", BINVOX.replace(b"2 2 2", b"2048 2048 2048"), "the limit is 1024"),
        ("a.binvox", BINVOX.replace(b"scale 4", b"scale x"), "line 4: expected a number"),
        ("a.ptx", PTX_HEAD + "1 2 3 0.5\n", "claims 3 points in scan 0, but .* room for 1"),
        ("a.ptx", PTX.replace("0.25 1 2 3", "0.25"), "line 13: expected 7 numbers"),
        ("a.ptx", PTX.replace("0 1 0 0", "0 1 0 5"), "line 7: expected a transform"),
        ("a.ptx", PTX + "1 2 3 0.5\n", "line 14: expected a scan's number of columns"),
        ("a.inkml", ink("<trace>1 2,\n3 oops</trace>"), "line 3: expected a point's numbers"),
        ("a.inkml", ink("<trace>1 2 3 4</trace>"), "line 2: expected X Y between commas"),
        ("a.inkml", ink("<trace>'1'2</trace>"), "line 2: .* too few points before it"),
        ("a.inkml", ink("<trace>1 2"), "line 3: expected XML"),
        ("a.inkml", SYMBOLS.replace('Ref="0"', 'Ref="9"'), "line 2: .* names 0 elements"),
        ("a.inkml", '<!DOCTYPE ink [<!ENTITY a "b">]>' + SYMBOLS, "entity a is not expanded"),
        ("a.FBX", "", "assimp export IN.fbx OUT.ply"),
        ("a.rcp", "", "export it as E57"),
        ("a.unheard", "", "convert it to PLY, LAS or CSV"),
    ],
    ids=lambda value: value[:24] if isinstance(value, str) else "",
)
def test_a_file_is_refused_with_its_cause(write, name, content, message):
    with pytest.raises(DataError, match=f"{name}.*{message}"):
        read_any(write(name, content))


def test_a_missing_library_is_named(write, monkeypatch):
    monkeypatch.setitem(sys.modules, "pye57", None)
    with pytest.raises(DataError, match="needs pye57, from the formats extra"):
        read_cloud(write("a.e57", b"ASTM-E57"))


MUTATED = {
    "a.binvox": BINVOX,
    "a.ptx": (PTX * 2).encode(),
    "a.inkml": SYMBOLS.encode(),
    "a.gltf": json.dumps(gltf({"NORMAL": SQUARE}, [0, 1, 2], node={"scale": [1, 2, 3]})).encode(),
    "a.glb": trimesh.creation.box().export(None, "glb"),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", MUTATED)
def test_mutated_files_are_read_or_refused(write, name):
    generator, refused, tries = random.Random(name), 0, 300
    for _ in range(tries):
        data = bytearray(MUTATED[name])
        # Most changes to JSON or XML stop at its parser; those to a number get further.
        digits = [place for place, byte in enumerate(data) if chr(byte).isdigit()]
        at = generator.choice(generator.choice([digits, range(len(data))]))
        data[at : at + generator.choice([0, 1, 1, 1, 5, 999])] = generator.choice(
            [b"", b"-1", b"0", b"3", b"\n", b"9" * 12, b"1e999", b",", generator.randbytes(1)]
        )
        try:
            with collecting():
                read = read_any(write(name, data))
        except DataError as error:
            refusal = error
        else:
            check_shapes(read)
            continue
        refused += 1
        assert name in str(refusal)
        assert not isinstance(refusal.__cause__, AssertionError | MemoryError)
    assert 0 < refused < tries


def check_shapes(read):
    if isinstance(read, list):
        assert {stroke.shape[1:] for drawing in read for stroke in drawing.strokes} == {(2,)}
        return
    assert read.points.shape[1:] == (3,)
    assert {len(values) for values in read.fields.values()} <= {len(read.points)}
    assert read.faces is None or 0 <= read.faces.min() <= read.faces.max() < len(read.points)
