"""`predict` and `Predictor` with a stored model that finds the cones of a grove."""

import csv
import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path
from threading import Barrier

import laspy
import numpy as np
import pyproj
import pytest
from matplotlib.path import Path as Polygon
from PIL import Image

import sparselight as sl
from groves import CORNER, MODEL, grove, same_objects, save
from sparselight.cli import main
from sparselight.prediction.files import predict_files
from sparselight.prediction.objects.matching import Matching
from sparselight.prediction.scans import picture
from sparselight.prediction.scans.job import ScanOptions

POINTS, NUMBERS, CODES = grove(8, 4, seed=9)
POINTS = POINTS.round(3) + CORNER


def predict(*words):
    assert main(["predict", f"model={MODEL}", *map(str, words)]) == 0


def rows_of(path):
    with open(path, newline="") as file:
        return list(csv.DictReader(file))


def cut_into_files(folder):
    """Both cuts run through cones."""
    places = ((POINTS - CORNER)[:, :2] > (14, 6)) @ (1, 2)
    parts = [np.flatnonzero(places == place) for place in range(4)]
    return {save(f"{folder}/{n}.laz", POINTS[rows]): rows for n, rows in enumerate(parts)}


def joined(parts, folder):
    numbers = np.zeros(len(POINTS), int)
    for path, rows in parts.items():
        numbers[rows] = laspy.read(Path(folder, path.name))["instance"]
    return numbers


@pytest.fixture(scope="module")
def whole():
    return sl.Predictor(MODEL)(POINTS)


def test_the_stored_model_finds_every_cone_and_its_class(whole):
    matching = Matching(NUMBERS, whole.instances, np.ones(len(POINTS)))
    assert matching.ious.min() > 0.8
    assert whole.objects["instance"].tolist() == list(range(1, 33))
    true = [np.median(CODES[whole.instances == number]) for number in range(1, 33)]
    assert whole.objects["class"].tolist() == [{3: "bush", 5: "tree"}[code] for code in true]


def test_the_table_has_what_each_objects_points_give(whole):
    predict(f"input={save('a.laz', POINTS)}", "output=out.laz", "objects=trees.csv")
    las, rows = laspy.read("out.laz"), rows_of("trees.csv")
    assert list(las.point_format.extra_dimension_names) == ["prediction", "confidence", "instance"]
    assert np.array_equal(las["instance"], whole.instances)
    assert list(rows[0]) == [*whole.objects, "file"]
    for place, row in enumerate(rows):
        own = POINTS[las["instance"] == int(row["instance"])]
        expected = dict(zip("xyz", own.mean(axis=0), strict=True))
        expected |= {"points": len(own), "height": np.ptp(own[:, 2]), "y_max": own[:, 1].max()}
        assert {key: float(row[key]) for key in expected} == pytest.approx(expected, abs=1e-4)
        width = np.linalg.norm(own[:, None, :2] - own[None, :, :2], axis=2).max()
        assert 0.98 * width <= float(row["width"]) <= width + 1e-6
        assert 0.5 < float(row["area"]) / (np.pi * width**2 / 4) < 1.02
        for key, column in whole.objects.items():
            assert row[key] == column[place] or float(row[key]) == pytest.approx(
                column[place], abs=1e-4
            )


def test_tiles_and_files_that_cut_objects_give_those_of_the_whole(whole, small_pieces):
    predict(f"input={save('a.laz', POINTS)}", "output=out.laz", "data.tile_points=900")
    assert np.array_equal(laspy.read("out.laz")["instance"], whole.instances)
    tiled = sl.Predictor(MODEL, settings={"tile_points": 900})
    assert len(tiled.data.input_from_file(Path("a.laz")).samples) > 1
    assert np.array_equal(tiled("a.laz").instances, whole.instances)

    parts = cut_into_files("cut")
    predict("input=cut", "output=out", "objects=trees.csv")
    assert np.array_equal(joined(parts, "out"), whole.instances)
    assert [int(row["points"]) for row in rows_of("trees.csv")] == whole.objects["points"].tolist()


def test_numbers_are_unique_across_scans_of_one_place_any_format_and_none_or_one_object(capsys):
    for name, count in (("none", 0), ("one", 1), ("three", 3), ("=again", 3)):
        save(f"in/{name}.laz", grove(count=count)[0] + CORNER)
    np.savetxt("in/table.csv", grove(count=2)[0], "%.3f", ",", header="x,y,z", comments="")
    Path("in/broken.laz").write_bytes(b"LASF")
    with pytest.raises(SystemExit):
        predict("input=in", "output=out", "objects=trees.csv")
    assert "1 of 6 files failed" in capsys.readouterr().err
    written = {
        f"in/{path.name}": set(sl.datamodules.read_cloud(path).fields["instance"]) - {0}
        for path in sorted(Path("out").iterdir())
    }
    assert list(map(len, written.values())) == [3, 0, 1, 2, 3]
    expected = sorted((number, file) for file, own in written.items() for number in own)
    assert [(int(row["instance"]), row["file"]) for row in rows_of("trees.csv")] == expected
    assert [number for number, _ in expected] == list(range(1, 10))


SHIFTED = "+proj=utm +zone=11 +ellps=intl +towgs84=-87,-98,-121 +units=us-ft +type=crs"


@pytest.mark.parametrize(
    ("crs", "scale"),
    [("EPSG:32611", 1e-3), ("EPSG:4326", [1e-8, 1e-8, 1e-3]), ("EPSG:4978", 1e-3), (SHIFTED, 1e-3)],
)
def test_geojson_has_each_objects_outline_where_it_lies_on_earth(crs, scale):
    def moved(target):
        transformer = pyproj.Transformer.from_crs("EPSG:32611", target, always_xy=True)
        return np.column_stack(transformer.transform(*POINTS.T))

    points = moved(crs)
    if crs == SHIFTED:
        points[:, 2] = POINTS[:, 2] / 0.3048006
    predict(
        f"input={save('a.laz', points, crs=crs, scale=scale)}", "output=b.laz", "objects=a.geojson"
    )
    features, degrees = json.loads(Path("a.geojson").read_text())["features"], moved("EPSG:4326")
    numbers = laspy.read("b.laz")["instance"]
    assert len(features) == 32
    for feature in features:
        (ring,), own = feature["geometry"]["coordinates"], numbers == feature["id"]
        assert ring[0] == ring[-1]
        x, y = (np.array(ring) - ring[0]).T
        assert (x[:-1] * y[1:] - x[1:] * y[:-1]).sum() > 0
        inwards = 0.95 * degrees[own, :2] + 0.05 * degrees[own, :2].mean(axis=0)  # some centimetres
        assert Polygon(ring).contains_points(inwards).all()
        assert np.abs(np.ptp(ring, axis=0) - np.ptp(degrees[own, :2], axis=0)).max() < 1e-6
        assert feature["properties"]["height"] == pytest.approx(np.ptp(POINTS[own, 2]), abs=0.01)


def test_a_scan_without_objects_gives_an_empty_table():
    save("a.laz", grove(count=0)[0] + CORNER)
    predict("input=a.laz", "output=b.laz", "objects=a.geojson", "picture=a.png")
    assert json.loads(Path("a.geojson").read_text())["features"] == []
    assert sl.Predictor(MODEL)("a.laz").objects["height"].shape == (0,)


def test_what_cannot_be_done_is_refused_before_any_file_is_written(fails):
    cut_into_files("cut")
    save("local.laz", POINTS, crs=None)
    Path("taken.csv").touch()
    words = ["predict", f"model={MODEL}", "input=cut", "output=out"]
    assert ".csv or a .geojson" in fails(*words, "objects=a.shp")
    assert "taken.csv exists" in fails(*words, "objects=taken.csv")
    assert "cannot continue" in fails(*words, "objects=taken.csv", "skip_existing=true")
    assert "field must be" in fails(*words, "field=instance")
    local = [*words[:2], "input=local.laz", "output=out/a.csv"]
    assert "data.crs=EPSG" in fails(*local, "objects=a.geojson")
    assert "output of a scan too" in fails(*local, "objects=out/a.csv")
    other = f"model={MODEL.parent.parent}/scans-v1/run/model.safetensors"
    assert "finds objects" in fails("predict", other, *words[2:], "objects=a.csv")
    assert not Path("out").exists()
    predict(*local[2:], "objects=a.geojson", "data.crs=EPSG:32611")
    assert len(json.loads(Path("a.geojson").read_text())["features"]) == 32


class ThreadRank:
    size = 2

    def __init__(self, rank, values, barrier):
        self.rank, self.values, self.barrier = rank, values, barrier

    def gather(self, value):
        self.values[self.rank] = json.dumps(value)
        self.barrier.wait(60)
        gathered = list(map(json.loads, self.values))
        self.barrier.wait(60)
        return gathered

    def together(self):
        return nullcontext()


def test_two_processes_share_a_job_and_no_number(whole, monkeypatch):
    monkeypatch.setattr("sparselight.prediction.scans.object_table._SENT_BYTES", 1000)
    parts = cut_into_files("in")
    files, shared = [*parts, save("in/far.laz", POINTS + 5000)], ([None, None], Barrier(2))

    def run(rank, predictor):
        options = ScanOptions(objects=Path("all.csv"), ranks=ThreadRank(rank, *shared))
        return predict_files(predictor, files, Path("out"), options=options)

    with ThreadPoolExecutor(2) as pool:
        assert all(pool.map(run, range(2), [sl.Predictor(MODEL) for _ in range(2)]))
    numbers = [joined(parts, "out"), laspy.read("out/far.laz")["instance"]]
    assert same_objects(numbers[0], whole.instances)
    listed = sorted(int(row["instance"]) for row in rows_of("all.csv"))
    assert listed == sorted(n for own in numbers for n in np.unique(own) if n) == list(range(1, 65))


def test_the_picture_counts_and_marks_what_became_of_each_object(monkeypatch, small_pieces):
    numbers, codes = NUMBERS.copy(), CODES.copy()
    is_first = numbers == 7
    numbers[is_first & (np.arange(len(numbers)) % 3 > 0)] = 1  # the model finds these as one
    numbers[is_first & (np.arange(len(numbers)) % 3 > 1)] = 2
    codes[numbers == 14] = 2
    figures, draw = [], picture.draw_scan
    monkeypatch.setattr(picture, "draw_scan", lambda *a: figures.append(draw(*a)) or figures[-1])
    predict(f"input={save('a.laz', POINTS, numbers, codes)}", "output=b.laz", "picture=a.png")
    legend = [text.get_text() for text in figures[0].legends[0].get_texts()]
    assert legend[:5] == ["found: 30", "missed: 0", "split: 0", "merged: 3", "spurious: 1"]
    pixels = np.asarray(Image.open("a.png").convert("RGB"))[:-60]
    assert (np.abs(pixels - np.array([0.1, 0.35, 0.9]) * 255).max(axis=2) < 2).sum() > 100


@pytest.mark.slow
def test_onnx_gives_the_heads_from_which_the_votes_follow(whole):
    import onnxruntime

    sl.export_onnx(MODEL, "model.onnx", prepare=True)
    session = onnxruntime.InferenceSession("model.onnx")
    names = [output.name for output in session.get_outputs()]
    outputs = dict(zip(names, session.run(None, {"points": POINTS}), strict=True))
    for name in ("probabilities", "offset/values"):
        assert np.allclose(outputs[name], whole[name], atol=1e-3)
    metadata = session.get_modelmeta().custom_metadata_map
    assert json.loads(metadata["things"]) == ["tree", "bush"]
    assert json.loads(metadata["grouping"]) == sl.Predictor(MODEL).decoder.grouping
