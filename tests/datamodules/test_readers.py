import gzip
import io
import random
import struct
import sys

import laspy
import numpy as np
import pytest
import trimesh
from pypcd4 import Encoding, PointCloud

from sparselight.datamodules import DataError, read_cloud
from sparselight.datamodules.formats.arrays import read_idx
from sparselight.datamodules.formats.guards import reading
from sparselight.datamodules.formats.pens.pen_files import read_drawings

# Georeferenced, so that float32 would lose the decimals.
POINTS = np.array(
    [[770500.25, 6277550.01, 1.5], [770501.5, 6277551.02, -2], [770500.75, 6277552.53, 3.25]]
)
ROWS = [" ".join(map(str, point)) for point in POINTS]
BODY = "\n".join(ROWS) + "\n"
CSV = "x,y,z\n" + BODY.replace(" ", ",")
PLY_HEAD = "ply\nformat {} 1.0\nelement vertex 3\nproperty {t} x\nproperty {t} y\nproperty {t} z\nelement face 2\nproperty list uchar int vertex_indices\nend_header\n"
PCD_HEAD = "VERSION .7\nFIELDS x y z\nSIZE 4 4 4\nTYPE F F F\nCOUNT 1 1 1\nWIDTH 3\nHEIGHT 1\nPOINTS 3\nDATA ascii\n"


def saved(save):
    buffer = io.BytesIO()
    save(buffer)
    return buffer.getvalue()


def las_bytes(compress):
    las = laspy.create(point_format=3)
    las.header.offsets = POINTS.min(0)
    las.x, las.y, las.z = POINTS.T
    return saved(lambda file: las.write(file, do_compress=compress))


CLOUDS = {
    "a.csv": CSV,
    "a.xyz": BODY,
    "a.pts": "3\n" + BODY,
    "a.off": "OFF3 1 0\n" + BODY + "3 0 1 2\n",
    "a.obj": "".join(f"v {row}\n" for row in ROWS) + "f 1/1 2/1 3/1\n",
    "a.stl": "solid a\nfacet normal 0 0 1\nouter loop\n"
    + "".join(f"vertex {row}\n" for row in ROWS)
    + "endloop\nendfacet\nendsolid a\n",
    "text.ply": PLY_HEAD.format("ascii", t="float") + BODY + "3 0 1 2\n4 0 1 2 0\n",
    "text.pcd": PCD_HEAD + BODY,
    "binary.ply": PLY_HEAD.format("binary_big_endian", t="double").encode()
    + POINTS.astype(">f8").tobytes()
    + struct.pack(">B3iB4i", 3, 0, 1, 2, 4, 0, 1, 2, 0),
    "binary.pcd": saved(
        lambda f: PointCloud.from_points(POINTS, tuple("xyz"), [np.float64] * 3).save(
            f, Encoding.BINARY
        )
    ),
    "a.npy": saved(lambda file: np.save(file, POINTS)),
    "a.npz": saved(lambda file: np.savez_compressed(file, points=POINTS, label=[1, 2, 3])),
    "a.las": las_bytes(False),
    "a.laz": las_bytes(True),
}
DRAWINGS = {
    "a.tra": '.INCLUDE absent.doc\n.COORD X Y T\n.SEGMENT DIGIT 0-1 ? "thé"\n.PEN_DOWN\n1 2 0\n3 4 1\n.PEN_UP\n.DT 100\n.PEN_DOWN\n5 6 2\n.PEN_UP\n',
    "a.ndjson": '{"word": "thé", "drawing": [[[1, 3], [-2, -4], [0, 9]], [[5], [-6], [20]]]}\n',
    "pen.csv": "id,stroke,x,y,label\n7,0,1,2,thé\n7,0,3,4,thé\n7,1,5,6,thé\n",
    "lifts.csv": "x,y,pen,label\n1,2,1,thé\n3,4,1,thé\n4,4,0,thé\n5,6,1,thé\n",
}
WAYS_OF_SAVING = {
    "plain": str.encode,
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "utf-16": lambda text: text.encode("utf-16"),
    "blank rows": lambda text: text.replace("\n", "\n\n").encode(),
}


@pytest.mark.parametrize("name", CLOUDS)
def test_every_format_keeps_georeferenced_precision(write, name):
    content = CLOUDS[name]
    for save in WAYS_OF_SAVING.values() if isinstance(content, str) else [bytes]:
        cloud = read_cloud(write("É b " + name.upper(), save(content)))
        np.testing.assert_allclose(cloud.points, POINTS, rtol=0, atol=1e-6)
        faces = {"off": 1, "obj": 1, "stl": 1, "ply": 3}.get(name[-3:])
        assert (cloud.faces is None) if faces is None else (len(cloud.faces) == faces)


@pytest.mark.parametrize("name", DRAWINGS)
@pytest.mark.parametrize("way", WAYS_OF_SAVING)
def test_drawings(write, name, way):
    ((strokes, label, *_),) = read_drawings(write(name, WAYS_OF_SAVING[way](DRAWINGS[name])))
    assert ([stroke.tolist() for stroke in strokes], label) == ([[[1, 2], [3, 4]], [[5, 6]]], "thé")


@pytest.mark.parametrize(
    "text",
    [
        CSV.replace(",", ";").replace(".", ","),
        CSV.replace(",", "\t"),
        CSV.replace(",", "\t").replace(".", ","),
        CSV.replace(",", ", "),
        BODY.replace(".", ","),
        "Survey of 3 May 2024\nsep=,\n,,\n" + CSV + ",,\n",
        "# made by a scanner\n//X Y Z\n" + BODY,
        CSV.replace("x,y,z", '"X (m)","Y [m]"," Z "').replace("\n", ",\n"),
        "name,z,y,x\n" + "".join(f'"a, b",{z},{y},{x}\n' for x, y, z in POINTS),
    ],
)
def test_tables_as_people_save_them(write, text):
    assert read_cloud(write("a.csv", text)).points.tolist() == POINTS.tolist()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", CSV + "1,2,oops\n", "line 5: expected a plain number in column 3, got 'oops'"),
        ("a.csv", CSV + "#DIV/0!,2,3\n", "line 5: expected a plain number in column 1"),
        ("a.xyz", "1 2 oops\n" + BODY, "line 1: expected a plain number"),
        ("a.xyz", BODY + "1 2\n", "line 4: expected 3 values, got 2"),
        (
            "a.csv",
            "x\ty\tz\n987\t1\t1\n1,234\t1\t1\n",
            "line 3: the comma in '1,234' may mark decimals or thousands",
        ),
        ("a.csv", "a,b,c\n1,2,3\n", "expected the columns x, y and z, got a, b, c"),
        ("a.csv", "", "no rows of numbers"),
        ("a.pts", "9\n" + BODY, "claims 9 points, but the file has room for 3"),
        ("a.off", "OFF\n999999999999 1 0\n" + BODY, "claims 1,000,000,000,000"),
        ("a.off", "OFF\n3 1 0\n" + BODY + "3 0 1 7\n", "line 6: expected 3 vertex numbers below 3"),
        (
            "a.ply",
            CLOUDS["binary.ply"].replace(b"vertex 3", b"vertex 900000000"),
            "claims 900,000,000 vertex rows",
        ),
        (
            "a.pcd",
            CLOUDS["binary.pcd"].replace(b"POINTS 3", b"POINTS 900000000"),
            "claims 900,000,000 points",
        ),
        ("a.las", CLOUDS["a.las"][:-40], "claims 3 points, but the file has room for 1"),
        (
            "a.stl",
            bytes(80) + struct.pack("<I", 10**9) + bytes(50),
            "claims 1,000,000,000 triangles",
        ),
        (
            "a.npy",
            CLOUDS["a.npy"].replace(b"(3, 3), }       ", b"(99999999, 3), }"),
            "more than the file holds",
        ),
        ("a.npy", saved(lambda file: np.save(file, np.array([{}]))), "never loaded"),
        ("a.bin", bytes(20), "5 floats a point; name them, as in data.columns"),
        ("a.bin", bytes(18), "not whole points of 4 floats"),
        ("a.docx", "", "expected one of the extensions"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_an_error_names_the_file_the_line_and_the_cause(write, name, content, message):
    with pytest.raises(DataError, match=f"{name}.*{message}"):
        read_cloud(write(name, content))


def test_two_spellings_of_a_label_do_not_split_a_drawing(write):
    with pytest.raises(DataError, match="line 3: sample 1 has the labels 'cat' and 'Cat'"):
        read_drawings(write("a.csv", "sample,x,y,label\n1,0,0,cat\n1,1,1,Cat\n"))


def test_a_missing_library_comes_with_its_install_command(write, monkeypatch):
    monkeypatch.setitem(sys.modules, "laspy", None)
    with pytest.raises(DataError, match=r"needs laspy.* -m pip install 'sparselight\[formats\]'"):
        read_cloud(write("a.las", CLOUDS["a.las"]))


def test_kitti_takes_the_low_half_of_its_labels(write):
    write("labels/0.label", np.array([40 + (7 << 16), 50], "<u4").tobytes())
    cloud = read_cloud(write("velodyne/0.bin", np.arange(8, dtype="<f4").tobytes()))
    assert cloud.points.tolist() == [[0, 1, 2], [4, 5, 6]]
    assert {k: v.tolist() for k, v in cloud.fields.items()} == {
        "intensity": [3, 7],
        "label": [40, 50],
        "instance": [7, 0],
    }


IDX = struct.pack(">HBB3I", 0, 8, 3, 2, 2, 2) + bytes(range(8))
MUTATED = {n: c for n, c in (CLOUDS | DRAWINGS).items() if n != "a.laz"} | {
    "ubyte": IDX,
    "ubyte.gz": gzip.compress(IDX),
    "a.bin": bytes(range(64)),
    "binary.stl": trimesh.creation.box().export(None, "stl"),
    "compressed.pcd": saved(
        lambda f: PointCloud.from_xyz_points(np.ones((20, 3))).save(f, Encoding.BINARY_COMPRESSED)
    ),
    "colour.pcd": "FIELDS x y _ rgb\nSIZE 4 4 1 4\nTYPE F F U F\nCOUNT 1 1 2 1\nWIDTH 2\nDATA ascii\n1 2 0 0 255\n3 4 0 0 65280\n",
    "concave.obj": "v 0 0 0 1 1 1\nv 2 1 0\nv 4 0 0\nv 2 \\\n4 0\nvn 0 0 1\nf -4//1 2 3 4\n",
    "colour.off": "CNOFF\n3 1 0\n" + BODY.replace("\n", " 0 0 1 7 8 9\n") + "3 0 1 2 5\n",
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", MUTATED)
def test_mutated_files_are_read_or_refused(write, name):
    original = MUTATED[name].encode() if isinstance(MUTATED[name], str) else MUTATED[name]
    generator, refused = random.Random(name), 0
    for _ in range(150):
        data = bytearray(original)
        for _ in range(generator.randint(1, 3)):
            at = generator.randrange(len(data) + 1)
            data[at : at + generator.choice([0, 1, 1, 5, 999])] = generator.choice(
                [b"", b"-1", b"\n", b"9" * 12, b"\xff" * 4, b",", generator.randbytes(1)]
            )
        path = write(name, data)
        try:
            if "ubyte" in name:
                with reading(path):
                    assert read_idx(path).nbytes <= 1000
            elif name in DRAWINGS:
                assert all(
                    stroke.shape[1:] == (2,)
                    for drawing in read_drawings(path)
                    for stroke in drawing.strokes
                )
            else:
                cloud = read_cloud(path)
                assert {len(values) for values in cloud.fields.values()} <= {len(cloud.points)}
                assert cloud.faces is None or cloud.faces.max() < len(cloud.points)
        except DataError as error:
            refused += name in str(error) and not isinstance(
                error.__cause__, AssertionError | MemoryError
            )
            if isinstance(error.__cause__, AssertionError | MemoryError):
                raise
    assert refused > 0


@pytest.mark.filterwarnings("ignore")
def test_real_files_agree_with_their_libraries(real_data):
    paths = [path for path in sorted(real_data.glob("formats/*/*")) if "LICENSE" not in path.name]
    for path in paths:
        cloud, suffix = read_cloud(path), path.suffix
        if suffix in (".las", ".laz"):
            expected = laspy.read(path).xyz
        elif suffix == ".pcd":
            theirs = PointCloud.from_path(path)
            expected = theirs.numpy(theirs.fields[:3])
        elif suffix == ".bin":
            expected = read_cloud(path.with_suffix(".off")).points
        elif "platonic" in path.name:
            expected = read_cloud(path.with_name("platonic_shelf_ascii.ply")).points
        elif suffix in (".ply", ".off"):
            mesh = trimesh.load(path, process=False, fix_texture=False, skip_materials=True)
            expected = mesh.vertices
            if cloud.faces is not None:
                assert trimesh.Trimesh(cloud.points, cloud.faces).area == pytest.approx(
                    mesh.area, rel=1e-5
                )
        else:
            expected = np.loadtxt(
                path, skiprows=int(suffix != ".xyz"), delimiter="," if suffix == ".txt" else None
            )[:, :3]
        np.testing.assert_allclose(cloud.points, expected, rtol=0, atol=1e-5, err_msg=str(path))
    assert len(paths) >= 30


def test_real_drawings(real_data):
    digits = read_drawings(real_data / "pendigits" / "pendigits-orig.tes")
    text = (real_data / "pendigits" / "pendigits-orig.tes").read_text()
    assert (len(digits), sum(len(d.strokes) for d in digits)) == (3498, text.count(".PEN_DOWN"))
    assert {
        d.label for d in read_drawings(real_data / "quickdraw/simplified/The Eiffel Tower.ndjson")
    } == {"The Eiffel Tower"}
