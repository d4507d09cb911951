"""Graphs from raw points, against `Predictor`, whose encoders are written in NumPy."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch

import sparselight as sl
from exporting import TOLERANCE, as_if_exporting, calibrated, random_sites, standard_session
from helpers import assert_close
from sparselight.datamodules import Pendigits, StrokeEncoder
from sparselight.datamodules.encoding import restore_data
from sparselight.export.preparation import preparation_of
from sparselight.models.storage import write_model

FORMATS = Path(__file__).parents[1] / "formats"
FEATURES = ["last_return", "intensity", "z", "several_returns", "code", "number_of_returns", "red"]
FIELDS = ["return_number", "number_of_returns", "intensity", "code", "red"]


def encoding(kind, encoder, features=FEATURES, **settings):
    settings |= {
        "encoder": encoder,
        "features": features,
        "feature_mean": [0.1 * place for place in range(len(features))],
        "feature_std": [0.7 + place for place in range(len(features))],
        "categories": {"code": ["2", "6", "17"]} if "code" in features else {},
    }
    return {"kind": kind, "settings": settings}


SURVEY = encoding("scans", {"type": "ScanEncoder", "voxel_size": [0.7, 0.7, 0.3]}, any_sensor=True)


def scan(count, seed=0):
    """Georeferenced centimetres, so that many points lie on the border of a cell."""
    generator = np.random.default_rng(seed)
    points = generator.integers(0, (2100, 1400, 300), (count, 3)) / 100 + (8e5, 6e6, 200)
    returns = generator.integers(1, 4, count)
    fields = [generator.integers(1, returns + 1), returns, generator.geometric(0.2, count)]
    fields += [generator.choice([2, 6, 9, 17], count), generator.random(count)]
    return points, np.column_stack(fields).astype(float)


def assert_same_input(x, data, given):
    expected = data.batch_maker(False)(given.samples).inputs
    assert torch.equal(x.coords, expected.coords)
    assert_close(x.features, expected.features, 1e-5)


@pytest.mark.parametrize(
    "encoding",
    [
        SURVEY,
        encoding("scans", {"type": "ScanEncoder", "offsets": False, "heights": [3]}),
        encoding("scans", {"type": "VoxelEncoder", "voxel_size": 0.1}, features=[]),
        encoding("shapes", {"type": "SplatEncoder", "voxel_size": 1.2}),
        encoding("shapes", {"type": "ShapeEncoder"}, features=["Z"]),
    ],
)
@pytest.mark.parametrize("count", [1, 70, 5000, 5001, 16_000])
def test_clouds_are_prepared_alike(encoding, count):
    data, (points, fields) = restore_data(encoding), scan(count)
    preparation = preparation_of(data, 3)
    inputs = (torch.tensor(points), torch.tensor(fields))[: len(preparation.inputs)]
    with as_if_exporting():
        x = preparation.prepare(*inputs).x
    given = data.input_from_points(points, dict(zip(FIELDS, fields.T, strict=True)))
    assert_same_input(x, data, given)


@pytest.mark.parametrize("count", [70, 5600])
@pytest.mark.parametrize("share", [0.3, 1])
def test_points_that_lack_what_a_sensor_gives_are_prepared_alike(count, share):
    data, (points, fields) = restore_data(SURVEY), scan(count)
    lacks = np.random.default_rng(0).random(fields.shape) < share
    fields[lacks & (np.array(FIELDS) != "code")] = np.nan
    with as_if_exporting():
        x = preparation_of(data, 3).prepare(torch.tensor(points), torch.tensor(fields)).x
    given = data.input_from_points(points, dict(zip(FIELDS, fields.T, strict=True)))
    assert_same_input(x, data, given)


def drawings():
    generator = np.random.default_rng(0)
    yield from ([sample.points] for sample in Pendigits().splits.test[:60])
    for _ in range(20):
        yield [generator.integers(0, 9, (length, 2)) for length in generator.integers(1, 5, 3)]
    yield [[[3, 4]]]
    yield [[[0, 1], [5, 1]], [[2, 1], [np.nan, 0], [2, 1]]]
    yield [np.zeros((0, 2))]


def as_arrays(strokes):
    numbers = np.repeat(np.arange(len(strokes)), list(map(len, strokes)))
    return np.concatenate(strokes).astype(float), numbers


@pytest.mark.parametrize("encoder", [StrokeEncoder(), StrokeEncoder(21, 21, stretch=True)])
def test_drawings_are_prepared_alike(encoder):
    data = Pendigits(encoder=encoder)
    for strokes in drawings():
        with as_if_exporting():
            x = preparation_of(data, 2).prepare(*map(torch.tensor, as_arrays(strokes))).x
        assert_same_input(x, data, data.input_from_strokes(strokes))


def prepared(model, folder):
    sl.export_onnx(model, folder / "model.onnx", prepare=True)
    session = standard_session(folder / "model.onnx")
    metadata = session.get_modelmeta().custom_metadata_map
    return session, {key: json.loads(value) for key, value in metadata.items()}


def assert_same_prediction(session, feed, prediction):
    names = list(prediction.arrays)
    for name, actual in zip(names, session.run(names, feed), strict=True):
        assert actual.shape == prediction[name].shape
        np.testing.assert_allclose(actual, prediction[name], atol=TOLERANCE)


def small_model(path, encoding, in_channels, last=(), dim=3):
    layers = [{"submanifold_conv": 4}, "batch_norm", *last]
    network = sl.build_network(layers, in_channels=in_channels, dim=dim)
    coords, features = random_sites(50, dim, channels=in_channels)
    calibrated(network, sl.SparseTensor(features, coords))
    description = {"network": network.built_from, "classes": list("abcd"), "encoding": encoding}
    write_model(path, network.state_dict(), description)
    return path


@pytest.mark.slow
def test_a_scan_in_onnx_runtime(tmp_path):
    model = small_model(tmp_path / "model.safetensors", SURVEY, 15)
    (session, metadata), predictor = prepared(model, tmp_path), sl.Predictor(model)
    assert (metadata["fields"], metadata["rows"]) == (FIELDS, "points")
    assert metadata["categories"] == {"code": {"2": 2, "6": 6, "17": 17}}
    broken, without_sensor = scan(11_000, 1), scan(300, 2)
    broken[0][5, 1], broken[1][77, 2] = np.inf, np.nan
    without_sensor[1][:, :3] = 0
    for points, fields in (broken, without_sensor, scan(1), scan(0)):
        prediction = predictor(points, fields=dict(zip(FIELDS, fields.T, strict=True)))
        assert_same_prediction(session, {"points": points, "fields": fields}, prediction)


@pytest.mark.slow
def test_released_drawings_in_onnx_runtime(tmp_path):
    model = FORMATS / "v1/model.safetensors"
    (session, _), predictor = prepared(model, tmp_path), sl.Predictor(model)
    for strokes in drawings():
        feed = dict(zip(("points", "strokes"), as_arrays(strokes), strict=True))
        assert_same_prediction(session, feed, predictor(strokes=strokes))


@pytest.mark.slow
def test_released_molecules_in_onnx_runtime(tmp_path):
    model = FORMATS / "regression-v1/model.safetensors"
    (session, metadata), predictor = prepared(model, tmp_path), sl.Predictor(model)
    points, elements = np.random.default_rng(0).normal(size=(5, 3)), list("CHHCH")
    codes = [[float(metadata["categories"]["element"][element])] for element in elements]
    prediction = predictor(points, fields={"element": elements})
    assert_same_prediction(session, {"points": points, "fields": np.array(codes)}, prediction)


def test_what_cannot_go_inside_is_named(tmp_path):
    images = {"kind": "images", "settings": {"size": 8, "channels": 1, "invert": False}}
    model = small_model(tmp_path / "model.safetensors", images, 1, ["global_avg_pool"], dim=2)
    with pytest.raises(sl.ExportError, match="cannot put data=images inside"):
        sl.export_onnx(model, tmp_path / "model.onnx", prepare=True)
    with pytest.raises(sl.ExportError, match="needs the model's file"):
        sl.export_onnx(sl.load_model(model), tmp_path / "model.onnx", prepare=True)

    class Mirrored(StrokeEncoder):
        pass

    with pytest.raises(sl.ExportError, match="the encoder Mirrored"):
        preparation_of(Pendigits(encoder=Mirrored()), 2)
