"""The pictures of scans that `predict`, `inspect` and the callbacks make."""

import io
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyproj
import pytest
from deliveries import MODEL, as_table, predict, tile
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from las_files import saved
from sparselight.cli import main

pytestmark = pytest.mark.slow

TAN, GREEN, RED = map(to_rgb, ("#ffbb78", "#2ca02c", "#d62728"))


@pytest.fixture
def figures(monkeypatch):
    """The figures that would have been saved."""
    found = []
    monkeypatch.setattr(Figure, "savefig", lambda figure, *_, **__: found.append(figure))
    return found


def share_like(picture, colour):
    """The share of the pixels that have a colour, or a shade of it."""
    pixels = np.asarray(picture, float)[..., :3].reshape(-1, 3) + 1e-9
    cosines = pixels @ colour / np.linalg.norm(pixels, axis=1) / np.linalg.norm(colour)
    return (cosines > 0.9995).mean()


def colour_at(axes, x, y):
    (image,) = axes.images
    left, right, bottom, top = image.get_extent()
    rows, columns, _ = image.get_array().shape
    row, column = (y - bottom) / (top - bottom) * rows, (x - left) / (right - left) * columns
    return tuple(image.get_array()[int(row), int(column)])


def in_feet(scan):
    scan.header.add_crs(pyproj.CRS("EPSG:2263"))
    return scan


@pytest.mark.parametrize("depth", [20, 60])
def test_a_prediction_is_drawn_at_its_true_coordinates(figures, depth):
    saved(in_feet(tile(depth=depth)), Path("a.las"))
    predict("input=a.las", "output=b.las", "picture=a.png")
    truth = figures[0].axes[0]
    order = slice(None, None, -1 if depth == 60 else 1)  # a long scan is turned
    assert (truth.get_xlabel(), truth.get_ylabel())[order] == tuple(
        f"{axis} (us survey foot)" for axis in "xy"
    )
    assert colour_at(truth, *(770_003, 6_277_003)[order]) == RED
    assert colour_at(truth, *(770_009, 6_277_012)[order]) == TAN
    assert truth.yaxis_inverted() == (depth == 60)


@pytest.mark.parametrize(
    "suffixes", ["las las las las las", "csv csv csv csv csv", "las las csv csv"]
)
def test_the_truth_of_a_delivery_is_its_sources_own(figures, suffixes):
    scan = tile()
    scan.classification[:] = 6
    saved(scan, Path("0.las")), as_table(scan, "0.csv")
    for n, (old, new) in enumerate(pairwise(suffixes.split())):
        words = [f"input={n}.{old}", f"output={n + 1}.{new}", f"picture={n}.png"]
        predict(*words, "field=classification", f"codes=vegetation:{(3, 2)[n % 2]}")
    assert len({figure.get_suptitle().partition(":")[2] for figure in figures}) == 1
    assert all(share_like(figure.axes[0].images[0].get_array(), TAN) == 0 for figure in figures)


def test_places_that_lie_far_apart_each_get_a_map():
    for name, shift in [("a", 0), ("b", 200_000), ("c", 20)]:
        scan = tile()
        scan.header.offsets = scan.points.offsets = np.add(scan.header.offsets, [shift, 0, 0])
        saved(scan, Path(f"in/{name}.las"))
    predict("input=in", "output=out", "picture=all.png")
    whole = Image.open("all.png")
    for top in (0, whole.height // 2):
        assert share_like(whole.crop((0, top, whole.width, top + whole.height // 2)), TAN) > 0.05


def test_a_delivery_of_a_scan_without_classes_has_no_truth(figures):
    as_table(tile(), "a.csv", classification=None)
    predict("input=a.csv", "output=b.csv", "field=classification")
    predict("input=b.csv", "output=c.csv", "field=classification", "codes=ground:6")
    predict("input=c.csv", "output=d.csv", "picture=d.png")
    assert figures[0].axes[0].get_title() == "Prediction, from above"


@pytest.mark.parametrize("words", [[], ["data.label_map={toit:6,sol:2,arbre:[4,5]}"]])
def test_inspect_has_the_same_colours_and_coordinates(figures, words):
    saved(in_feet(tile()), Path("a.las"))
    assert main(["inspect", "a.las", "picture=a.png", "data.cache_dir=cache", *words]) == 0
    above = figures[0].axes[0]
    assert above.get_xlabel() == "x (us survey foot)"
    assert colour_at(above, 770_003, 6_277_003) == RED
    assert colour_at(above, 770_009, 6_277_012) == TAN
    assert share_like(above.images[0].get_array(), GREEN) > 0.1


@pytest.mark.parametrize("code", [0, 1])
def test_inspect_shades_an_unclassified_tile_by_height_and_says_that_it_cannot_train(
    figures, capsys, code
):
    scan = tile()
    scan.classification[:] = code
    saved(scan, Path("a.las"))
    with pytest.raises(SystemExit, match="2"):
        main(["inspect", "a.las", "picture=a.png", "data.cache_dir=cache"])
    printed = capsys.readouterr()
    assert "It cannot train yet" in printed.err
    assert "intensity" in printed.out
    assert "To train" not in printed.out
    assert "sparselight predict model=aerial input=a.las output=" in printed.out
    roof, ground = (colour_at(figures[0].axes[0], 770_003, y) for y in (6_277_003, 6_277_012))
    assert sum(roof) > sum(ground) + 0.5


def test_inspect_fails_for_a_path_one_level_too_high(fails):
    for n in range(8):
        Path(f"data/shapes/class{n % 2}").mkdir(parents=True, exist_ok=True)
        Path(f"data/shapes/class{n % 2}/{n}.xyz").write_text(f"0 0 0\n1 0 {n}\n0 1 2\n")
    assert "nothing to learn" in fails("inspect", "data", "data=shapes", "data.cache_dir=cache")


def test_tensorboard_shows_crops_in_the_colours_of_their_classes(train):
    saved(tile(width=40), Path("tiles/a.las"))
    words = ["experiment=scans", MODEL, "data.path=tiles", "data.cache_dir=cache"]
    folder, _ = train(*words, "trainer.max_epochs=1", "~callbacks.confusion", tiny=False)
    (event,) = EventAccumulator(str(folder)).Reload().Images("train/samples")
    picture = Image.open(io.BytesIO(event.encoded_image_string))
    assert min(share_like(picture, colour) for colour in (TAN, GREEN, RED)) > 0.01
