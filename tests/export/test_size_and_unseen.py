"""A graph that prepares its input gives the size, and blanks unseen categories, as a Predictor."""

import numpy as np
import pytest
import torch

import sparselight as sl
from exporting import as_if_exporting
from sparselight.datamodules.encoding import restore_data
from sparselight.export.preparation import preparation_of
from sparselight.models.storage import write_model

SIZED = {"size_feature": [0.5, 2.0]}


@pytest.mark.parametrize("count", [1, 9])
@pytest.mark.parametrize(("kind", "axes"), [("shapes", 3), ("strokes", 2)])
def test_the_size_is_prepared_alike(kind, axes, count):
    encoder = {"type": "ShapeEncoder" if kind == "shapes" else "StrokeEncoder"} | SIZED
    data = restore_data({"kind": kind, "settings": {"encoder": encoder}})
    points = np.random.default_rng(0).normal(size=(count, axes)) * 70
    preparation = preparation_of(data, axes)
    inputs = (torch.tensor(points), torch.zeros(count, dtype=torch.int64))
    with as_if_exporting():
        x = preparation.prepare(*inputs[: len(preparation.inputs)]).x
    given = data.input_from_points(points, {})
    torch.testing.assert_close(x.features, data.batch_maker(False)(given.samples).inputs.features)
    size = (np.log(np.ptp(points, axis=0).max()) - 0.5) / 2 if count > 1 else 0
    np.testing.assert_allclose(x.features[:, -1], size, rtol=1e-5)


@pytest.mark.slow
def test_an_unseen_element_gets_no_value_in_onnx_runtime(tmp_path):
    import onnxruntime

    settings = {
        "encoder": {"type": "ShapeEncoder"} | SIZED,
        "features": ["element"],
        "feature_mean": [0],
        "feature_std": [1],
        "categories": {"element": ["C", "S"]},
        "seen_categories": {"element": ["C", "H"]},
    }
    network = sl.build_network([{"submanifold_conv": 2}, "global_avg_pool"], in_channels=4, dim=3)
    encoding, model = {"kind": "shapes", "settings": settings}, tmp_path / "model.safetensors"
    description = {"network": network.built_from, "classes": ["a", "b"], "encoding": encoding}
    write_model(model, network.state_dict(), description)
    sl.export_onnx(model, tmp_path / "model.onnx", prepare=True)
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    for element, code, is_seen in (
        ("C", 0, True),
        ("S", 1, False),
        ("H", 2, True),
        ("O", 3, False),
    ):
        feed = {"points": np.eye(3) * 9, "fields": np.array([[0.0], [0.0], [code]])}
        labels, probabilities = session.run(["labels", "probabilities"], feed)
        expected = sl.Predictor(model)(feed["points"], fields={"element": ["C", "C", element]})
        assert (labels[0] >= 0) == is_seen
        np.testing.assert_allclose(probabilities, expected.probabilities, atol=1e-4)
