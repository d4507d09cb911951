"""Cells as programs and people write them: NaN on Windows, dates, and rows of units."""

import numpy as np
import pytest

from sparselight.datamodules import DataError, Scans, Shapes, read_cloud

PLY = "ply\nformat ascii 1.0\nelement vertex 3\nproperty float x\nproperty float y\nproperty float z\nend_header\n"
PCD = "FIELDS x y z\nSIZE 4 4 4\nTYPE F F F\nCOUNT 1 1 1\nWIDTH 3\nDATA ascii\n"
ROWS = "1 2 {}\n4 5 6\n7 8 9\n"
CLOUDS = {
    "a.ply": PLY + ROWS,
    "a.pcd": PCD + ROWS,
    "a.xyz": ROWS,
    "a.csv": "x,y,z\n" + ROWS.replace(" ", ","),
    "a.off": "OFF # by hand\n3 0 0\n" + ROWS,
    "a.obj": "".join(f"v {row} # a vertex\n" for row in ROWS.splitlines()),
}
NOT_FINITE = dict.fromkeys(
    ["1.#QNAN", "-1.#IND00", "1.#SNAN", "1.#QNAN0e+000", "-nan(ind)", "nan(snan)", "1.#R"], np.nan
) | {"1.#INF00": np.inf, "-1.#INF": -np.inf}


@pytest.mark.parametrize("name", CLOUDS)
def test_windows_spellings_of_nan_and_infinity(write, name):
    for word, value in NOT_FINITE.items():
        points = read_cloud(write(name, CLOUDS[name].format(word))).points
        np.testing.assert_array_equal(points, [[1, 2, value], [4, 5, 6], [7, 8, 9]], word)


def test_windows_nan_among_decimal_commas_and_not_in_a_label(write):
    points = read_cloud(write("a.csv", "x;y;z\n1,5;2;3\n4;5;-1,#IND\n")).points
    np.testing.assert_array_equal(points, [[1.5, 2, 3], [4, 5, np.nan]])
    cloud = read_cloud(write("a.csv", "x,y,z,tag\n3,2,1,#IND\n3,2,1,#INFO\n"))
    assert cloud.fields["tag"].tolist() == ["#IND", "#INFO"]


@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize(
    "date", ["2024-05-03", "03.05.2024", "5/3/24", "12:30:01.5", "2024-05-03 12:30:01", "12-A3"]
)
def test_a_column_of_dates_stays_text(write, delimiter, date):
    for columns in ("{0},{1}", "{1},{0}"):
        rows = [("when", "x,y,z"), (date, "1,2,3.5"), (date, "4,5,6.5")]
        text = "\n".join(columns.format(*row) for row in rows).replace(",", delimiter)
        cloud = read_cloud(write("a.csv", text))
        assert cloud.points.tolist() == [[1, 2, 3.5], [4, 5, 6.5]]
        assert cloud.fields["when"].tolist() == [date, date]


def test_a_damaged_number_is_an_error_only_in_a_column_that_is_used(write):
    path = write("a.csv", "x,y,z,label,gain\n0,0,0,a,1\n1,1,1,b,#DIV/0!\n2,2,2,a,3\n")
    assert Scans(path).index.entries[0][1].facts["count"] == 3
    with pytest.raises(DataError, match="line 3: expected a plain number in column 5"):
        Scans(path, features=["gain"]).load()


@pytest.fixture
def targets(write):
    """Read the masses of the files a and b from a table with these rows."""

    def read(rows, **options):
        for name in "ab":
            root = write(f"{name}.xyz", "0 0 0\n1 1 1\n").parent
        write("t.csv", f"file,split,mass,ratio,day\n{rows}")
        data = Shapes(root, table="t.csv", **options or {"targets": "mass"})
        return [
            item.label or data.folder.table.values["mass"][item.table_row]
            for item in data.index.items
        ]

    return read


@pytest.mark.parametrize("units", [",,kg,,", "-,-,[kg],1,ISO", "name,text,kg,%,date\n,,(dry),,"])
def test_a_row_of_units_in_a_table_of_targets(targets, caplog, units):
    assert targets(f"{units}\na,train,2.5,3,2024-05-03\nb,test,1.#QNAN,4,2024-05-04\n")[0] == 2.5
    assert "under the header" in caplog.text


def test_a_first_row_that_names_a_sample_is_no_row_of_units(targets):
    np.testing.assert_equal(targets("a,train,NA,,\nb,test,4,5,\n"), [np.nan, 4])
    with pytest.raises(DataError, match="line 2: expected a plain number in column 3, got 'lost'"):
        targets("a.xyz,train,lost,,\nb.xyz,test,4,5,\n")


def test_na_is_a_class_only_if_the_user_says_so(targets):
    rows = "a,train,1,1,EU\nb,test,2,2,NA\n"
    with pytest.raises(DataError, match="line 3: NA may be a class or a missing value"):
        targets(rows, label="day")
    assert targets(rows, label="day", classes=["EU", "NA"]) == ["EU", "NA"]
