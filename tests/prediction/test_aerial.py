"""The packaged model."""

from pathlib import Path

import laspy
import numpy as np
import pytest

import sparselight as sl
from sparselight.cli import main
from sparselight.configs import compose
from sparselight.models.packaged_models import model_file
from sparselight.models.storage import read_model


def hillside(density, slope=0.5):
    """A level house and some round trees on a slope, with their LAS codes."""
    generator = np.random.default_rng(0)
    x, y = generator.uniform(0, 80, (2, int(density * 80**2)))
    z, codes = slope * x + 2 * np.sin(y / 12), np.full(len(x), 2)
    is_roof = (np.abs(x - 30) < 7) & (np.abs(y - 40) < 11)
    z[is_roof], codes[is_roof] = (slope * 37 + 7 - 0.5 * np.abs(x - 30))[is_roof], 6
    for centre in (60 + 15j, 62 + 40j, 55 + 65j, 12 + 12j):
        out = np.abs(x + 1j * y - centre) / 6
        is_leaf = (out < 1) & (generator.random(len(x)) < 0.75)
        heights = 14 - 7 * out**2 - generator.exponential(1.5, len(x)).clip(max=5)
        z[is_leaf], codes[is_leaf] = (z + heights)[is_leaf], 5
    return np.column_stack([x, y, z + generator.normal(0, 0.03, len(z))]), codes


@pytest.mark.parametrize(("density", "unit"), [(0.3, "metre"), (1, "foot"), (20, "metre")])
def test_one_command_delivers_a_steep_survey_that_has_only_coordinates(density, unit, capsys):
    points, codes = hillside(density)
    las = laspy.create(point_format=0)
    las.x, las.y, las.z = points.T / (0.3048 if unit == "foot" else 1)
    Path("tiles").mkdir()
    las.write("tiles/a.las")
    words = ["input=tiles/", "output=delivery/", "field=classification"]
    assert (
        main(["predict", "model=aerial", *words, *["data.file_units=foot"] * (unit == "foot")]) == 0
    )
    found = np.array(laspy.read("delivery/a.las").classification)
    for code in (2, 5, 6):
        assert (found[codes == code] == code).mean() > 0.9
    assert "Warning" not in capsys.readouterr().err


def test_it_is_small_and_is_what_its_recipe_makes():
    assert model_file("aerial").stat().st_size <= 4_000_000
    description, config = read_model(Path("aerial"))[1], compose("experiment=aerial")
    settings = description["encoding"]["settings"]
    assert description["classes"] == ["ground", "vegetation", "building", "other"]
    assert description["network"]["spec"]["layers"] == config.network.layers
    assert description["network"]["spec"]["widths"] == config.network.widths
    assert settings["encoder"]["voxel_size"] == config.data.encoder.voxel_size
    assert (settings["features"], settings["label_map"]) == ([], config.data.label_map)


def test_a_folder_does_not_hide_it_but_a_file_does():
    Path("aerial").mkdir()
    assert sl.Predictor("aerial").classes[0] == "ground"
    Path("aerial").rmdir()
    Path("aerial").write_text("mine")
    with pytest.raises(sl.ModelFileError, match="aerial is truncated or not a model file"):
        sl.Predictor("aerial")
    with pytest.raises(sl.ModelFileError, match="The packaged models are: aerial"):
        sl.load_model("areal")
