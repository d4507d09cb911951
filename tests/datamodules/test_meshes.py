"""OBJ, OFF, STL, PLY and PCD, by their specifications."""

import io
import struct

import lzf
import numpy as np
import pytest
import trimesh
from pypcd4 import Encoding, MetaData, PointCloud

from sparselight.datamodules import Cloud, DataError, read_cloud
from sparselight.datamodules.formats import lines
from sparselight.datamodules.formats.joining import joined
from sparselight.datamodules.formats.remarks import collecting

CORNERS = [[0, 0, 0], [1, 0, 0], [0, 1, 0]]
ROWS = "0 0 0\n1 0 0\n0 1 0\n"
OBJ = "v 0 0 0\nv 1 0 0\nv 0 1 0\n"
XYZ = "property float x\nproperty float y\nproperty float z\n"
FACES = "element face 1\nproperty list uchar int vertex_indices\n"
FACET = "facet normal 0 0 1 outer loop vertex 0 0 0 vertex 1 0 0 vertex 0 1 0 endloop endfacet"


@pytest.fixture
def read(write):
    """Gives a file's cloud, and its remarks with their counts."""

    def read_content(name, content):
        with collecting() as remarks:
            return read_cloud(write(name, content)), dict(remarks)

    return read_content


def fields_of(cloud):
    return {name: values.tolist() for name, values in cloud.fields.items()}


def area(cloud):
    return trimesh.Trimesh(cloud.points, cloud.faces, process=False).area


def ply(elements, body, form="ascii"):
    header = f"ply\nformat {form} 1.0\n{elements}end_header\n".encode()
    return header + (body.encode() if isinstance(body, str) else body)


def pcd(names, sizes, kinds, body, counts=None, points=1, form="ascii"):
    count = f"COUNT {counts}\n" if counts else ""
    header = f"FIELDS {names}\nSIZE {sizes}\nTYPE {kinds}\n{count}POINTS {points}\nDATA {form}\n"
    return header.encode() + (body.encode() if isinstance(body, str) else body)


@pytest.mark.parametrize("kind", ["obj", "off", "ply", "ply_ascii", "stl", "stl_ascii"])
def test_a_mesh_reads_as_trimesh_wrote_it(read, kind):
    mesh = trimesh.creation.icosphere(1).apply_scale([1, 2, 3])
    content = (
        mesh.export(None, "ply", encoding="ascii")
        if kind == "ply_ascii"
        else mesh.export(None, kind)
    )
    cloud, _ = read(f"a.{kind[:3]}", content)
    np.testing.assert_allclose(cloud.points[cloud.faces], mesh.triangles, atol=1e-6)


def test_negative_obj_indices_count_back_from_their_own_line(read):
    text = OBJ + "f -3 -2 -1\no b\n" + OBJ.replace("0\n", "5\n") + "f -3/1 -2//1 1/1/1\nv 9 9 9\n"
    cloud, _ = read("a.obj", text)
    assert cloud.faces.tolist() == [[0, 1, 2], [3, 4, 0]]
    assert cloud.points[:, 2].tolist() == [0, 0, 0, 5, 5, 5, 9]


def test_obj_keeps_unused_vertices_in_order_and_counts_the_rest(read):
    text = "v 0 0 0\nv 9 9 9 # spare\nv 1 0 \\\n 0\nv\t0 1 0\nvt 0 0\nl 1 2\nf 1 \\\n3 4\nf 1 2\n"
    cloud, remarks = read("a.obj", text)
    assert cloud.points.tolist() == [[0, 0, 0], [9, 9, 9], [1, 0, 0], [0, 1, 0]]
    assert cloud.faces.tolist() == [[0, 2, 3]]
    assert remarks == {
        "face(s) with fewer than three corners": 1,
        "texture coordinate(s)": 1,
        "polyline(s), whose vertices are kept,": 1,
    }


@pytest.mark.parametrize(
    ("name", "text", "fields"),
    [
        ("a.obj", "v 1 2 3 1 0.5 0\n", {"red": [1], "green": [0.5], "blue": [0]}),
        ("a.obj", "v 1 2 3 0.5\n", {"w": [0.5]}),
        ("a.obj", "v 1 2 3\nvn 0 1 0\n", {"nx": [0], "ny": [1], "nz": [0]}),
        (
            "a.off",
            "COFF\n1 0 0\n1 2 3 4 5 6 7\n",
            {"red": [4], "green": [5], "blue": [6], "alpha": [7]},
        ),
        (
            "a.off",
            "STCNOFF 1 0\n1 2 3 0 1 0 4 5 6 7 8\n",
            {
                "nx": [0],
                "ny": [1],
                "nz": [0],
                "red": [4],
                "green": [5],
                "blue": [6],
                "s": [7],
                "t": [8],
            },
        ),
        ("a.off", "noff\n1 0 0\n1 2 3 0 1 0\n", {"nx": [0], "ny": [1], "nz": [0]}),
        ("a.off", "4OFF\n1 0 0\n2 4 6 2\n", {}),
        ("a.off", "nOFF\n3\n1 0 0\n1 2 3\n", {}),
        ("a.off", "# no keyword\n1 0 0\n1 2 3\n", {}),
    ],
)
def test_what_follows_the_coordinates_is_named(read, name, text, fields):
    cloud, remarks = read(name, text)
    assert (cloud.points.tolist(), fields_of(cloud), remarks) == ([[1, 2, 3]], fields, {})


def test_a_vertex_with_no_colour_has_it_missing(read):
    cloud, _ = read("a.obj", "v 0 0 0 1 1 1\nv 1 0 0\n")
    np.testing.assert_array_equal(cloud.fields["red"], [1, np.nan])


def test_off_counts_the_values_that_it_cannot_name(read):
    cloud, remarks = read("a.off", "OFF\n3 1 0\n" + ROWS.replace("\n", " 7\n") + "3 0 1 2 9 9 9\n")
    assert (cloud.points.tolist(), cloud.faces.tolist()) == (CORNERS, [[0, 1, 2]])
    assert list(remarks.values()) == [3, 1]


@pytest.mark.parametrize("name", ["a.obj", "a.off", "a.ply"])
@pytest.mark.parametrize("turn", [1, -1])
def test_a_concave_face_covers_only_itself(read, name, turn):
    outline = [(0, 0), (3, 0), (3, 3), (2, 3), (2, 1), (1, 1), (1, 3), (0, 3)][::turn]  # a U
    rows = [f"{0.6 * x} {y} {0.8 * x}\n" for x, y in outline]
    for first in range(8):
        corners = np.roll(np.arange(8), first)
        body = "".join(rows) + f"8 {' '.join(map(str, corners))}\n"
        content = {
            "a.obj": "".join(f"v {row}" for row in rows) + f"f {' '.join(map(str, corners + 1))}",
            "a.off": "OFF\n8 1 0\n" + body,
            "a.ply": ply(f"element vertex 8\n{XYZ}{FACES}", body),
        }
        cloud, remarks = read(name, content[name])
        assert (area(cloud), len(cloud.faces), remarks) == (pytest.approx(7), 6, {})


def test_stl_is_told_apart_by_its_size_and_not_by_the_word_solid(read):
    facet = struct.pack("<12fH", 0, 0, 1, *np.ravel(CORNERS), 0)
    binary, remarks = read(
        "a.stl", b"solid vertex".ljust(80) + struct.pack("<I", 1) + facet + b"xy"
    )
    assert (binary.points.tolist(), list(remarks.values())) == (CORNERS, [2])
    text, _ = read("b.stl", f"solid a vertex\n{FACET}\nendsolid\nSOLID\n{FACET.upper()}\nENDSOLID")
    assert text.points[text.faces].tolist() == [CORNERS, CORNERS]


def test_ply_takes_the_one_element_with_coordinates(read):
    elements = f"element camera 1\nproperty float zoom\nelement testing 3\n{XYZ}"
    cloud, remarks = read("a.ply", ply(elements, "2\n" + ROWS))
    assert cloud.points.tolist() == CORNERS
    assert remarks == {
        "its points are taken from the element testing": 0,
        "row(s) of the element camera": 1,
    }


@pytest.mark.parametrize("form", ["ascii", "binary_little_endian", "binary_big_endian"])
@pytest.mark.parametrize("views", [[[1, 2], [3, 4], [5, 6]], [[1, 2], [3], []]])
def test_a_ply_list_is_kept_or_counted_and_shifts_nothing(read, form, views):
    rows = [[*point, len(own), *own, 7] for point, own in zip(CORNERS, views, strict=True)]
    body = "".join(" ".join(map(str, row)) + "\n" for row in rows)
    if form != "ascii":
        order = ">" if "big" in form else "<"
        body = b"".join(struct.pack(f"{order}3fB{row[3]}ih", *row) for row in rows)
    elements = f"element vertex 3\n{XYZ}property list uchar int views\nproperty short label\n"
    cloud, remarks = read("a.ply", ply(elements, body, form))
    kept = {"views__0000": [1, 3, 5], "views__0001": [2, 4, 6]} if views[2] else {}
    assert (cloud.points.tolist(), fields_of(cloud)) == (CORNERS, kept | {"label": [7, 7, 7]})
    assert remarks == ({} if kept else {"list(s) of unequal lengths, the property views,": 3})


def test_ply_strips_and_the_fields_of_faces(read):
    strips = "element tristrips 1\nproperty list int int vertex_indices\nproperty uchar red\n"
    body = ROWS + "1 1 0\n8 0 1 2 3 -1 3 2 1 255 9 9\n"
    cloud, remarks = read("a.ply", ply(f"element vertex 4\n{XYZ}{strips}", body))
    assert cloud.faces.tolist() == [[0, 1, 2], [2, 1, 3], [3, 2, 1]]
    assert list(remarks.values()) == [2, 1]


def test_a_second_field_of_one_name_is_kept(read):
    elements = f"element vertex 1\n{XYZ}property int a\nproperty int a\n"
    assert fields_of(read("a.ply", ply(elements, "1 2 3 4 5\n"))[0]) == {"a": [4], "a_2": [5]}


@pytest.mark.parametrize("encoding", ["latin-1", "gbk", "cp932"])
def test_a_comment_in_a_binary_header_may_be_in_any_encoding(read, encoding):
    comment = "comment Größe 模型\n".encode(encoding, "ignore")
    content = ply(f"element vertex 1\n{XYZ}", struct.pack("<3f", 1, 2, 3), "binary_little_endian")
    cloud, _ = read("a.ply", content.replace(b"element", comment + b"element"))
    assert cloud.points.tolist() == [[1, 2, 3]]


@pytest.mark.parametrize("spare_byte", [0x00, 0x3F, 0x4A, 0x4B, 0x7E, 0xC0])
@pytest.mark.parametrize("spelling", ["{:.9e}", "{:.9g}"])
def test_the_bits_of_a_pcd_float_are_the_colour_whatever_its_size(read, spare_byte, spelling):
    (value,) = struct.unpack(">f", bytes([spare_byte, 16, 32, 48]))
    cloud, _ = read(
        "a.pcd", pcd("x y z rgb", "4 4 4 4", "F F F F", "0 0 0 " + spelling.format(value))
    )
    assert fields_of(cloud) == {"red": [16], "green": [32], "blue": [48]}


@pytest.mark.parametrize("kind", ["U", "F"])
@pytest.mark.parametrize("alpha", [0, 0xFF000000])
def test_a_pcd_colour_written_as_an_integer(read, kind, alpha):
    body = f"0 0 0 {alpha + 0x102030}\n0 0 0 {alpha + 0xFF0001}\n"
    cloud, remarks = read("a.pcd", pcd("x y z rgb", "4 4 4 4", f"F F F {kind}", body, points=2))
    assert fields_of(cloud) == {"red": [16, 255], "green": [32, 0], "blue": [48, 1]}
    assert len(remarks) == (kind == "F")


@pytest.mark.parametrize("form", ["ascii", "unpadded ascii", "binary", "binary_compressed"])
def test_pcd_padding_is_no_field(read, form):
    by_field = struct.pack("<6f4H", 1, 4, 2, 5, 3, 6, 7, 8, 9, 10)  # as PCL compresses them
    packed = lzf.compress(by_field, 100)
    body = {
        "ascii": "1 2 3 0 0 7 8 0\n4 5 6 0 0 9 10 0\n",
        "unpadded ascii": "1 2 3 7 8\n4 5 6 9 10\n",
        "binary": struct.pack("<" + "3f2x2Hx" * 2, 1, 2, 3, 7, 8, 4, 5, 6, 9, 10),
        "binary_compressed": struct.pack("<II", len(packed), len(by_field)) + packed,
    }
    header = ("x y z _ pair _", "4 4 4 1 2 1", "F F F U U U")
    cloud, _ = read("a.pcd", pcd(*header, body[form], "1 1 1 2 2 1", 2, form.split()[-1]))
    assert cloud.points.tolist() == [[1, 2, 3], [4, 5, 6]]
    assert fields_of(cloud) == {"pair__0000": [7, 9], "pair__0001": [8, 10]}


@pytest.mark.parametrize("encoding", [Encoding.ASCII, Encoding.BINARY, Encoding.BINARY_COMPRESSED])
@pytest.mark.parametrize("has_count", [True, False])
def test_a_pcd_reads_as_pypcd_wrote_it(read, encoding, has_count):
    table = np.random.default_rng(0).integers(0, 9, (200, 5))
    types = [np.float32, np.float32, np.float64, np.uint8, np.int16]
    file = io.BytesIO()
    PointCloud.from_points(table, ("x", "y", "z", "label", "ring"), types).save(file, encoding)
    before, after = file.getvalue().split(b"COUNT 1 1 1 1 1\n")
    cloud, _ = read("a.pcd", file.getvalue() if has_count else before + after)
    assert np.column_stack([cloud.points, *cloud.fields.values()]).tolist() == table.tolist()


def test_pypcd_compresses_a_field_of_several_values_in_an_order_of_its_own(read):
    header = MetaData(
        fields=("x", "y", "pair"),
        size=(4,) * 3,
        type=("F",) * 3,
        count=(1, 1, 2),
        points=40,
        width=40,
    )
    rows, file = np.array([(0, 0, 1, 2)] * 40, header.build_dtype()), io.BytesIO()
    PointCloud(header, rows).save(file, Encoding.BINARY_COMPRESSED)
    cloud, remarks = read("a.pcd", file.getvalue())
    assert fields_of(cloud) == {"pair__0000": [1] * 40, "pair__0001": [2] * 40}
    assert list(remarks) == ["the values of pair are taken in pypcd's order, not in PCL's"]


@pytest.mark.parametrize("name", ["a.ply", "a.pcd"])
def test_line_numbers_hold_across_blocks(read, monkeypatch, name):
    monkeypatch.setattr(lines, "_BLOCK_CHARACTERS", 25)
    monkeypatch.setattr(lines, "_BLOCK_LINES", 7)
    body = "".join(f"{row} 0 0\r\n\r\n" for row in range(40))
    content = ply(f"element vertex 40\n{XYZ}", body)
    if name == "a.pcd":
        content = pcd("x y z", "4 4 4", "F F F", body, points=40)
    assert read(name, content)[0].points[:, 0].tolist() == list(range(40))
    line = content.split(b"\n").index(b"33 0 0\r") + 1
    with pytest.raises(DataError, match=f"line {line}: expected a number, got 'oops'"):
        read(name, content.replace(b"33 0 0", b"33 oops 0"))
    with pytest.raises(DataError, match="claims 40 .*room for 33"):
        read(name, content.partition(b"33 0 0")[0])


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.obj", OBJ + "f 1 2 4\n", "line 4: expected vertex numbers from 1 to 3"),
        ("a.obj", OBJ + "f 0 1 2\n", "line 4: expected vertex numbers"),
        ("a.obj", "v 0 0 0\nf -1 -2 -3\n" + OBJ, "line 2: expected vertex numbers"),
        ("a.obj", OBJ + "\nv 1 2\n", "line 5: expected 3 numbers"),
        ("a.obj", "<html>\n", "line 1: expected OBJ statements"),
        ("a.off", "OFF BINARY\n", "binary OFF is not read"),
        ("a.off", "OFF\n2 0 0\n" + ROWS, "line 5: there are more rows"),
        ("a.off", "3 1 0\n" + ROWS + "4 0 1 2\n", "line 5: expected a face"),
        ("a.stl", f"solid\n{FACET}\n", "line 2: the text ends before endsolid"),
        ("a.stl", "solid\nvertex 0 0 0\nendloop\nendsolid", "line 3: the facet has fewer"),
        (
            "a.ply",
            ply(f"element a 1\n{XYZ}element b 2\n{XYZ}", ROWS),
            "line 7: the elements a and b",
        ),
        ("a.ply", ply(f"element vertex 2\n{XYZ}", ROWS), "line 10: there are more rows"),
        (
            "a.ply",
            ply(f"element vertex 3\n{XYZ}{FACES}", ROWS + "3 0 1 3\n"),
            "line 13: expected 3 vertex",
        ),
        (
            "a.ply",
            ply(f"element vertex 1\n{XYZ}property list int int a\n", "1 2 3 0 5\n"),
            "line 9: .* more values",
        ),
        ("a.ply", ply(f"element vertex {10**10}\n{XYZ}", ROWS), "the limit is 1,000,000,000"),
        ("a.pcd", pcd("x y z", "4 4", "F F F", b"", form="binary"), "line 2: SIZE has 2 entries"),
        ("a.pcd", pcd("x y x", "4 4 4", "F F F", "1 2 3"), "line 1: two columns are named x"),
        ("a.pcd", pcd("x y rgb", "4 4 4", "F F U", "1 2 0.5"), "line 6: expected a whole number"),
        (
            "a.pcd",
            pcd(
                "x y z",
                "4 4 4",
                "F F F",
                struct.pack("<IIB", 1, 12 * 10**8, 0),
                points=10**8,
                form="binary_compressed",
            ),
            "claims 1,200,000,000 bytes from 1 compressed",
        ),
    ],
    ids=lambda value: value[:24] if isinstance(value, str) else "",
)
def test_a_broken_file_is_refused_at_its_line(read, name, content, message):
    with pytest.raises(DataError, match=f"{name}.*{message}"):
        read(name, content)


def test_joined_parts_keep_their_marks_and_share_a_unit():
    marks = np.array([True])
    first = Cloud(np.ones((1, 3)), {"kind": np.array(["wall"])}, metres=(1, 1, 1))
    second = Cloud(np.ones((1, 3)), {"a": np.ones(1)}, withheld=marks, metres=(0.5, 0.5, 0.25))
    cloud = joined([first, second])
    assert (cloud.points.tolist(), cloud.metres) == ([[1, 1, 1], [0.5, 0.5, 0.25]], (1, 1, 1))
    assert (cloud.withheld.tolist(), cloud.fields["kind"].tolist()) == ([False, True], ["wall", ""])
    np.testing.assert_array_equal(cloud.fields["a"], [np.nan, 1])
