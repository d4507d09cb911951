"""Tables and raw floats: a reader knows what it reads, or asks."""

import numpy as np
import pytest

from sparselight.datamodules import DataError, read_cloud
from sparselight.datamodules.formats.pens.pen_files import read_drawings


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ('"x" "y" "z" "label"\n"1" 10.5 20.5 30.5 2\n"2" 11.5 21.5 31.5 6\n', 1),
        ("id lon lat height class\n1 10.5 20.5 30.5 2\n2 11.5 21.5 31.5 6\n", 1),
        ("//X Y Z Scalar field Classification\n1 10.5 20.5 30.5 2\n2 11.5 21.5 31.5 6\n", 1),
        ("1 10.5 20.5 30.5 2\n2 11.5 21.5 31.5 6\n", 1),
    ],
)
def test_columns_in_doubt_are_asked_for(write, text, line):
    path = write("a.txt", text)
    with pytest.raises(DataError, match=rf"a.txt, line {line}: .*data.columns"):
        read_cloud(path)
    cloud = read_cloud(path, ["id", "x", "y", "z", "label"])
    assert cloud.points.tolist() == [[10.5, 20.5, 30.5], [11.5, 21.5, 31.5]]
    assert cloud.fields["label"].tolist() == [2, 6]


def test_headings_that_differ_only_in_their_units(write):
    cloud = read_cloud(write("a.csv", "X (ft),Y (ft),Z (m),Gain (raw),Gain (dB)\n1,2,3,4,5\n"))
    assert {k: v.tolist() for k, v in cloud.fields.items()} == {"gain_raw": [4], "gain_db": [5]}
    assert cloud.metres == (0.3048, 0.3048, 1)


def test_a_first_row_with_missing_values_is_a_row(write):
    cloud = read_cloud(write("a.csv", "x,y,z,label\nNA,NA,3,ground\n1,2,3,ground\n4,5,6,roof\n"))
    assert np.isnan(cloud.points).sum(axis=1).tolist() == [2, 0, 0]


@pytest.mark.parametrize("units", ["m,m,m,-", "-,-,-,"])
def test_a_row_of_units_is_passed_over_with_a_count(write, caplog, units):
    cloud = read_cloud(write("a.csv", f"x,y,z,label\n{units}\n1,2,3,wall\0\n4,5,6,wall\n"))
    assert (cloud.points.tolist(), set(cloud.fields["label"])) == ([[1, 2, 3], [4, 5, 6]], {"wall"})
    assert "Passed over 1 line(s)" in caplog.text


def test_a_cell_of_two_lines_is_refused(write):
    with pytest.raises(DataError, match="line 3: a quoted cell must end on the line"):
        read_cloud(write("a.csv", 'x,y,z,note\n1,2,3,a\n4,5,6,"see\n7,8,9,b"\n'))


def test_a_label_may_look_like_a_comment(write, caplog):
    rows = "".join(f"{label},{n},{i},{i * i}\n" for n, label in enumerate("#a%b") for i in range(3))
    drawings = read_drawings(write("pen.csv", f"label,sample,x,y\n{rows}# the end\n"))
    assert [drawing.label for drawing in drawings] == ["#", "a", "%", "b"]
    assert "Passed over 1 line(s) of titles or comments" in caplog.text


@pytest.mark.parametrize("delimiter", [" ", ",", "\t"])
def test_a_long_table_equals_numpys_and_an_error_keeps_its_line(write, delimiter):
    table = np.random.default_rng(0).normal(size=(20_000, 4)).round(4)
    lines = [delimiter.join(map(str, row)) for row in table]
    lines[9000:9000] = ["", "# a comment"]
    path = write("a.txt", "\n".join(lines))
    cloud, expected = read_cloud(path), np.loadtxt(path, delimiter=delimiter.strip() or None)
    assert np.array_equal(np.column_stack([cloud.points, cloud.fields["column4"]]), expected)
    lines[17_000] = delimiter.join(["1", "2", "three", "4"])
    with pytest.raises(DataError, match="line 17001: expected a plain number in column 3"):
        read_cloud(write("a.txt", "\n".join(lines)))


@pytest.mark.parametrize("damaged", ["4 5\x10 6", "4\x005 6", "4 5.\x161 6"])
def test_a_row_with_a_damaged_byte_is_missing_and_named(write, caplog, damaged):
    cloud = read_cloud(write("a.txt", "1.5 2.5 3.5\n" * 40 + f"{damaged}\n" + "1.5 2.5 3.5\n" * 2))
    assert np.flatnonzero(np.isnan(cloud.points).all(axis=1)).tolist() == [40]
    assert "line 41 has a damaged byte" in caplog.text


def sweep(points, width):
    """Positions, an intensity, a ring and a time, as a rotating scanner gives them."""
    generator = np.random.default_rng(0)
    columns = [*generator.normal(0, (20, 20, 1), (points, 3)).T, generator.uniform(0, 255, points)]
    columns += [np.arange(points) % 32, np.linspace(0, 0.1, points)]
    return np.column_stack(columns[:width]).astype("<f4")


@pytest.mark.parametrize("width", [3, 4])
def test_raw_floats_of_a_usual_width(write, width):
    floats = sweep(240, width)  # they would fill rows of 3, 4, 5 or 6 alike
    assert np.array_equal(read_cloud(write("a.bin", floats.tobytes())).points, floats[:, :3])


@pytest.mark.parametrize("width", [5, 6])
def test_raw_floats_of_another_width_are_asked_for(write, width):
    floats = sweep(240, width)
    path = write("a.bin", floats.tobytes())
    with pytest.raises(DataError, match=f"{width} floats a point; name them, as in data.columns"):
        read_cloud(path)
    assert np.array_equal(read_cloud(path, [*"xyzabc"][:width]).points, floats[:, :3])


def test_nuscenes_has_five_floats(write):
    cloud = read_cloud(write("a.pcd.bin", sweep(40, 5).tobytes()))
    assert cloud.fields["ring"].tolist() == [n % 32 for n in range(40)]
