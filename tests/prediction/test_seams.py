"""However a survey is cut into files and tiles, it gets the results of one whole file."""

import os
from collections import Counter
from pathlib import Path

import laspy
import numpy as np
import pyproj
import pytest

from las_files import patched, saved, terrain
from run_files import metrics_of
from sparselight import Predictor
from sparselight.cli import main
from sparselight.datamodules import VoxelEncoder
from sparselight.datamodules.scans.reader import ScanReader

pytestmark = pytest.mark.slow

# Of `experiment=scans`, so with `any_sensor`. Its voxels are 2 m wide.
MODEL = Path(__file__).parents[1] / "formats/scans-v1/run/model.safetensors"
BOUNDS_AT = 179  # in a header: the greatest and the least x, then y, then z


def predicted(source, *words):
    """Each written file's confidences, by its name."""
    output = Path(f"out{len(list(Path().glob('out*')))}")
    assert main(["predict", f"model={MODEL}", f"input={source}", f"output={output}", *words]) == 0
    return {path.name: np.array(laspy.read(path).confidence) for path in output.iterdir()}


def cut(scan, folder, width, depth):
    """Write a scan as rectangular files, and give the rows that each has."""
    columns, rows = (np.array(scan.X) // (100 * width), np.array(scan.Y) // (100 * depth))
    parts = {}
    for column, row in sorted(set(zip(columns, rows, strict=True))):
        own = np.flatnonzero((columns == column) & (rows == row))
        parts[saved(scan, Path(folder, f"{column}_{row}.las"), own).name] = own
    return parts


def survey(count=4800, width=59.9, depth=39.9):
    return terrain(count, width, depth, seed=1)


def assert_alike(found, parts, whole):
    assert found.keys() == parts.keys()
    for name, rows in parts.items():
        np.testing.assert_allclose(found[name], whole[rows], atol=1e-5)


@pytest.mark.parametrize("size", [(20, 20), (13, 27)], ids=str)
def test_adjoining_files_get_the_results_of_their_merged_copy(size):
    scan = survey()
    whole = predicted(saved(scan, Path("whole.las")))["whole.las"]
    parts = cut(scan, "in", *size)
    assert_alike(predicted("in"), parts, whole)


def test_files_with_buffers_or_slanted_edges_join_too():
    scan = survey()
    whole = predicted(saved(scan, Path("whole.las")), "data.any_sensor=false")["whole.las"]
    x, y = np.array(scan.X) / 100, np.array(scan.Y) / 100
    for folder, masks in {
        "buffered": [x < 25, (x > 15) & (x < 45), x > 35],
        "slanted": [x + y / 4 < 35, x + y / 4 >= 35],
    }.items():
        parts = {f"{n}.las": np.flatnonzero(mask) for n, mask in enumerate(masks)}
        for name, rows in parts.items():
            saved(scan, Path(folder, name), rows)
        assert_alike(predicted(folder, "data.any_sensor=false"), parts, whole)


def test_files_in_degrees_share_one_frame():
    scan = survey()
    to_degrees = pyproj.Transformer.from_crs("EPSG:2154", "EPSG:4326", always_xy=True)
    x, y = to_degrees.transform(scan.x, scan.y)
    parts = cut(scan, "metres", 30, 20)
    scan.header.offsets, scan.header.scales = (3, 43, 0), (1e-8, 1e-8, 0.01)
    scan.x, scan.y = x, y
    scan.header.add_crs(pyproj.CRS("EPSG:4326"))
    for name, rows in parts.items():
        saved(scan, Path("in", name), rows)
    assert_alike(predicted("in"), parts, predicted(saved(scan, Path("whole.las")))["whole.las"])


@pytest.mark.parametrize(("gain", "offset"), [(16, 0), (2, 0), (1, 3000)])
def test_another_sensor_beside_a_survey_is_ranked_by_itself(gain, offset):
    """Both halves show the same things, so the second one's ranks are the first one's."""
    half = survey(2400, 39.9, 39.9)
    scan = laspy.LasData(half.header.copy(), half.points[np.tile(np.arange(2400), 2)].copy())
    scan.X[2400:] += 4000
    whole = predicted(saved(scan, Path("whole.las")))["whole.las"]
    scan.intensity[2400:] = scan.intensity[2400:] * gain + offset
    parts = cut(scan, "in", 20, 20)
    found = predicted("in")
    for name, rows in parts.items():
        np.testing.assert_allclose(found[name], whole[rows], atol=1e-3)


@pytest.mark.parametrize(
    ("place", "value"), [(1, -3.4e38), (5, -3.4e38), (3, -9999), (5, -9999), (0, np.nan), (2, 0)]
)
def test_wrong_bounds_in_a_header_change_no_label(place, value, caplog):
    parts = cut(survey(1600), "in", 30, 20)
    expected = predicted("in")
    assert "header" not in caplog.text
    damaged = Path("in/1_0.las")
    damaged.write_bytes(patched(damaged.read_bytes(), BOUNDS_AT + 8 * place, "<d", value))
    found = predicted("in")
    assert all(np.array_equal(found[name], expected[name]) for name in parts)
    assert "1_0.las: the bounds in its header are wrong" in caplog.text


@pytest.mark.parametrize("garbage", ["random", "zeros", "heights", "one stray"])
def test_garbage_records_cost_only_themselves(garbage, caplog):
    scan = survey(2400)
    parts = cut(scan, "in", 30, 20)
    expected = predicted("in")
    own, generator = parts["1_0.las"], np.random.default_rng(0)
    more = generator.choice(own, 1 if garbage == "one stray" else 1000)
    damaged = laspy.LasData(scan.header.copy(), scan.points[np.append(own, more)].copy())
    records = damaged.points.array[len(own) :]
    if garbage == "random":
        records[:] = np.frombuffer(generator.bytes(records.nbytes), records.dtype)
    elif garbage == "zeros":
        records["X"], records["Y"], records["intensity"] = -77_000_000, -627_700_000, 0
    elif garbage == "heights":
        records["Z"] = generator.integers(10**6, 2**31, 1000)
    else:
        records["X"] -= 300_000
    saved(damaged, Path("in/1_0.las"))
    found = predicted("in")
    for name, rows in parts.items():
        np.testing.assert_allclose(found[name][: len(rows)], expected[name], atol=1e-5)
    (named,) = (line for line in caplog.messages if "far from the rest, such as" in line)
    assert "1_0.las" in named


def test_each_of_many_small_files_is_parsed_twice(monkeypatch):
    parts = cut(survey(1600, 44.9, 44.9), "in", 5, 5)
    assert len(parts) == 81
    parses, open_files, parse = Counter(), [], ScanReader._parse

    def counted(reader, maker, *arguments):
        parses[maker.path.name] += 1
        open_files.append(len(os.listdir("/dev/fd")))
        return parse(reader, maker, *arguments)

    monkeypatch.setattr(ScanReader, "_parse", counted)
    monkeypatch.setattr("sparselight.datamodules.core.spool._IN_MEMORY", 100)
    assert predicted("in").keys() == parts.keys()
    assert max(parses.values()) <= 2
    assert np.ptp(open_files) < 5


def test_a_full_shelf_costs_a_parse_and_changes_no_result(monkeypatch):
    monkeypatch.setattr("sparselight.datamodules.scans.cells.CELL_POINTS", 50)
    monkeypatch.setattr("sparselight.datamodules.core.spool._PAGE_BYTES", 300)
    parts = cut(survey(), "in", 20, 20)
    expected = predicted("in", "data.tile_margin=2")
    monkeypatch.setattr("sparselight.datamodules.scans.survey._MAX_SHELVED_BYTES", 0)
    found = predicted("in", "data.tile_margin=2")
    assert all(np.array_equal(found[name], expected[name]) for name in parts)


def test_neighbours_are_those_that_brute_force_finds():
    from sparselight.datamodules.scans.neighbours import components, find_pairs

    generator = np.random.default_rng(0)
    lows = generator.uniform(0, (60, 200), (150, 2))
    boxes = np.stack([lows, lows + generator.uniform(1, 12, lows.shape)], axis=1)
    expected = np.eye(150, dtype=bool)
    for one, other in np.ndindex(150, 150):
        shared = np.minimum(*boxes[[one, other], 1]) - np.maximum(*boxes[[one, other], 0])
        smaller = np.ptp(boxes[[one, other]], axis=1).prod(axis=1).min()
        expected[one, other] |= shared.min() > -2 and shared.clip(0).prod() < smaller / 2
    pairs = find_pairs(boxes, 2)
    assert sorted(np.sort(pairs).tolist()) == np.argwhere(np.triu(expected, 1)).tolist()
    connected = np.linalg.matrix_power(expected, 150)
    assert np.array_equal(components(150, pairs), connected.argmax(axis=1))


@pytest.fixture
def held(monkeypatch):
    """The number of points in each batch that is encoded."""
    counts, place = [], VoxelEncoder.place
    monkeypatch.setattr("sparselight.datamodules.scans.cells.CELL_POINTS", 200)
    monkeypatch.setattr("sparselight.datamodules.scans.scan._CELLS_AT_A_TIME", 10)
    monkeypatch.setattr(
        VoxelEncoder, "place", lambda self, p: counts.append(len(p.sample)) or place(self, p)
    )
    return counts


def test_a_dense_scan_is_predicted_in_small_batches(held):
    scan = survey(30_000, 19.9, 19.9)
    source = saved(scan, Path("a.las"))
    whole = predicted(source, "data.any_sensor=false")["a.las"]
    settings = ["data.any_sensor=false", "data.tile_points=3000"]
    held.clear()
    np.testing.assert_allclose(predicted(source, *settings)["a.las"], whole, atol=1e-5)
    parts = cut(scan, "in", 10, 20)
    assert_alike(predicted("in", *settings), parts, whole)
    assert max(held) < 4500


def test_a_dense_scan_is_scored_in_small_batches(held):
    data = [f"data.path={saved(survey(30_000, 19.9, 19.9), Path('a.las'))}", "data.cache_dir=cache"]
    for name, size in [("whole", 30_000), ("tiled", 3000)]:
        held.clear()
        words = [f"model={MODEL}", f"data.tile_points={size}", f"output={name}", "device=cpu"]
        assert main(["evaluate", *data, *words]) == 0
    assert max(held) < 4500
    assert metrics_of("tiled")["test/loss"] == pytest.approx(metrics_of("whole")["test/loss"], 1e-5)
    assert Path("tiled/confusion/test.csv").read_text() == (
        Path("whole/confusion/test.csv").read_text()
    )


def test_votes_on_a_dense_scan_are_bounded_and_nearly_the_same(held):
    source = saved(survey(30_000, 9.9, 9.9), Path("a.las"))
    whole = Predictor(MODEL, votes=2)(source)
    held.clear()
    tiled = Predictor(MODEL, votes=2, settings={"tile_points": 3000})(source)
    assert max(held) < 6000
    assert np.abs(tiled.probabilities - whole.probabilities).mean() < 0.01
