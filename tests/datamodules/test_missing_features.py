"""With `any_sensor`, single points may lack an intensity, a colour or their returns."""

import numpy as np
import pytest

from sparselight.datamodules import Scans
from sparselight.datamodules.encoding import restore_data

FEATURES = ["several_returns", "last_return", "intensity", "red"]


@pytest.mark.parametrize("blank", [np.nan, np.inf])
@pytest.mark.parametrize("field", ["intensity", "red", "return_number", "number_of_returns"])
def test_a_point_without_a_value_trains_and_is_predicted(tmp_path, field, blank):
    generator = np.random.default_rng(0)
    columns = {
        name: generator.permutation(60) * 3.0 for name in ("x", "y", "z", "intensity", "red")
    }
    columns |= {"return_number": np.arange(60) % 2 + 1.0, "label": np.arange(60) % 2 + 1}
    columns["number_of_returns"] = np.maximum(np.arange(60) % 3, columns["return_number"])
    is_lacking = np.arange(60) % 5 < 2
    columns[field][is_lacking] = blank
    np.savez(path := tmp_path / "a.npz", **columns)
    data = Scans(path, features=FEATURES, any_sensor=True, val_fraction=0, cache_dir=tmp_path / "c")
    (trained,) = data.splits.train
    (given,) = restore_data(data.encoding()).input_from_file(path).samples
    assert len(trained.points) == len(given.points) == 60
    assert np.array_equal(trained.features, given.features)

    features = given.features * data.coding.std + data.coding.mean
    if field in FEATURES:
        ranks = (columns[field][~is_lacking].argsort().argsort() + 0.5) / 36
        assert np.allclose(features[~is_lacking, FEATURES.index(field)], ranks)
        assert np.allclose(features[is_lacking, FEATURES.index(field)], 0.5)
    else:
        assert np.allclose(features[is_lacking, :2], [0, 1])


def test_a_field_without_any_value_reads_as_absent(tmp_path):
    points = np.random.default_rng(0).random((20, 3))
    np.savez(
        tmp_path / "a.npz", points=points, intensity=np.arange(20), label=np.arange(20) % 2 + 1
    )
    settings = {"features": ["intensity"], "any_sensor": True, "cache_dir": tmp_path / "cache"}
    model = restore_data(Scans(tmp_path / "a.npz", **settings).encoding())
    (absent,) = model.input_from_points(points, {}).samples
    (empty,) = model.input_from_points(points, {"intensity": np.full(20, np.nan)}).samples
    assert np.array_equal(empty.features, absent.features)
