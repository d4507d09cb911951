"""Graphs from coordinates and features, in ONNX Runtime."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import sparselight as sl
from exporting import (
    TOLERANCE,
    assert_agrees,
    calibrated,
    first_output,
    hard_inputs,
    packaged,
    random_network,
    random_sites,
    rows_of,
    standard_session,
)
from helpers import assert_close, run_python
from sparselight.cli import main
from sparselight.models.storage import write_model

pytestmark = pytest.mark.slow

FORMATS = Path(__file__).parents[1] / "formats"

SPARSE_LAYERS = [
    {"submanifold_conv": {"out_channels": 4, "kernel_size": [2, 3], "dilation": [1, 2]}},
    "batch_norm_leaky_relu",
    {"concat": ["identity", ["prune", {"depthwise_conv": [2, 3]}]]},
    {"conv": {"out_channels": 96, "kernel_size": 3, "stride": 2, "padding": 1, "groups": 2}},
    {"submanifold_conv": 8},
    *("squeeze_excite", {"group_norm": 2}, "gelu", "layer_norm", "elu", "selu", "silu", "tanh"),
    {"local_response_norm": {"size": 3, "alpha": 1.0}},
    {"conv_transpose": {"out_channels": 6, "kernel_size": 3, "stride": 2, "padding": 1}},
    *("dropout", "batchwise_dropout", "stop_gradient", "leaky_relu", {"drop_channels": 1}),
    {"batch_norm_in_tensor": {"out_channels": 7, "offset": 1}},
    {"on_features": {"_target_": "torch.nn.Softplus"}},
]
DENSE_LAYERS = [
    {"conv_transpose": {"out_channels": 4, "kernel_size": 2, "stride": 2, "generative": True}},
    *("to_dense", {"dense_avg_pool": 2}, "from_dense", "sigmoid", "flatten", {"linear": 8}),
    {"unflatten": 2},
    {"dense_conv_transpose": {"out_channels": 4, "kernel_size": 2}},
    *("squeeze_excite", {"group_norm": 2}, {"batch_norm": {"track_running_stats": False}}),
    "global_avg_pool",
]


def built(layers, size=None):
    network = sl.build_network(layers, in_channels=3, dim=2, spatial_size=size)
    coords, features = random_sites(300, 2, size)
    return calibrated(network, sl.SparseTensor(features, coords, size))


def exported(network, folder, **options):
    assert sl.export_onnx(network, folder / "model.onnx", **options) <= TOLERANCE
    return standard_session(folder / "model.onnx")


def metadata_of(session):
    return {k: json.loads(v) for k, v in session.get_modelmeta().custom_metadata_map.items()}


def test_a_unet_on_an_unbounded_grid(tmp_path):
    network, path = packaged("unet", "widths=[4,8] depth=1", 3), tmp_path / "model.onnx"
    session = exported(network, tmp_path)
    assert [(v.name, v.type, v.shape) for v in (*session.get_inputs(), *session.get_outputs())] == [
        ("coords", "tensor(int64)", ["sites", 4]),
        ("features", "tensor(float)", ["sites", 3]),
        ("outputs", "tensor(float)", ["sites", 5]),
    ]
    assert str(Path(__file__).parents[2]).encode() not in path.read_bytes()
    assert_agrees(session, network, hard_inputs(3))
    coords, features = random_sites(5000, 3, side=16)
    assert_agrees(session, network, [(coords[:n], features[:n]) for n in (1023, 1024, 2500)])

    # Keys beyond 2**53, which a float64 would round.
    coords, features = random_sites(400, 3, side=6)
    coords[::2, 1:] += torch.tensor([2**20, -(2**19), 2**19])
    coords[:, 1:] -= 2**43
    assert_agrees(session, network, [(coords, features)])

    for rule, wrong in {
        "coords must be distinct": coords[[0, 1, 0]],
        "sample index must be from 0": coords[:3] - 2,
        "bounding box": torch.tensor([[0, 0, 0, 0], [0, 1, 1, 1], [0, 2**30, 2**30, 2**30]]),
        "limit on a coordinate": torch.tensor([[0, 0, 0, 0], [0, 1, 1, 1], [0, 2, 2, -(2**63)]]),
        "equally many rows": coords[:2],
    }.items():
        with pytest.raises(Exception, match=rule):
            first_output(session, wrong, features[:3])

    np.savez(tmp_path / "input.npz", coords=coords, features=features)
    code = """
import sys
sys.modules.update(torch=None, sparselight=None, onnx=None)
import numpy, onnxruntime
session = onnxruntime.InferenceSession(sys.argv[1])
numpy.save(sys.argv[3], session.run(None, dict(numpy.load(sys.argv[2])))[0])
"""
    run_python(code, path, tmp_path / "input.npz", tmp_path / "output.npy")
    actual = torch.from_numpy(np.load(tmp_path / "output.npy"))
    assert_close(actual, rows_of(network, coords, features), TOLERANCE)


def test_every_other_sparse_layer(tmp_path):
    network = built(SPARSE_LAYERS)
    assert_agrees(exported(network, tmp_path), network, hard_inputs(2))


def test_attention(tmp_path):
    layers = [
        {"linear": 12},
        {"attention": {"heads": 2, "patch_size": 16, "order": "hilbert", "rotary_base": 100}},
        {"attention": {"heads": 3, "order": "z_swapped", "qk_norm": True, "shuffle": True}},
        "drop_path",
    ]
    network = built(layers)
    coords, features = random_sites(200, 2)
    coords[::2, 1] += 2**43
    wide = coords - torch.tensor([0, 0, 2**43]), features
    assert_agrees(exported(network, tmp_path), network, [*hard_inputs(2), wide])


def test_a_random_network(tmp_path):
    network, inputs, size = random_network(0)
    assert_agrees(exported(network, tmp_path), network, inputs, size)


def test_every_other_dense_layer(tmp_path):
    network = built(DENSE_LAYERS, 6)
    session = exported(network, tmp_path)
    assert_agrees(session, network, list(hard_inputs(2, 6))[:2], 6)
    with pytest.raises(Exception, match="must lie on the grid"):
        first_output(session, torch.tensor([[0, 1, 6]]), torch.ones(1, 3))


# Torch takes seconds to record a level. These have the layers that the other tests here leave
# out, in few levels. check_full_size.py exports all of them as they are.
SHALLOW = {
    "dense_lrn": "widths=[4] hidden=8",
    "dense_vgg": "widths=[4,8] depth=1",
    "densenet": "width=4 levels=2 depth=1 growth=2",
    "fcn": "widths=[4,8]",
}


@pytest.mark.parametrize("family", SHALLOW)
def test_packaged_networks(family, tmp_path):
    if family == "dense_lrn" and torch.__version__ < "2.11":
        pytest.skip("this torch cannot export a dense pool on an unbounded grid")
    size = 15 if family in ("dense_vgg", "densenet") else None
    where = {"low": 4} if family == "dense_lrn" else {}
    network = packaged(family, SHALLOW[family], size=size, **where)
    inputs = list(hard_inputs(2, size, **where))[:2]
    assert_agrees(exported(network, tmp_path), network, inputs, size)


@pytest.mark.parametrize("folder", ["v1", "regression-v1"])
def test_released_model_files(folder, tmp_path, capsys):
    path = FORMATS / folder / "model.safetensors"
    assert main(["export", f"model={path}", f"output={tmp_path}/model.onnx"]) == 0
    assert "agrees" in capsys.readouterr().out
    session, network = standard_session(tmp_path / "model.onnx"), sl.load_model(path)
    metadata, names = metadata_of(session), [output.name for output in session.get_outputs()]
    if folder == "v1":
        assert names == ["logits", "labels", "probabilities"]
        assert metadata["classes"] == list("0123456789")
        assert metadata["encoding"]["settings"]["encoder"]["type"] == "StrokeEncoder"
    else:
        assert (names, metadata["targets"]) == (["values"], sl.Predictor(path).targets)
    assert metadata["rows"] == "samples"
    dim, size = metadata["dim"], metadata["spatial_size"] and metadata["spatial_size"][0]
    assert_agrees(session, network, hard_inputs(dim, size, channels=metadata["in_channels"]), size)


def test_a_model_of_dense_images_takes_their_pixels_as_sites(tmp_path):
    layers = [{"dense_conv": 4}, "global_max_pool"]
    network = sl.build_network(layers, in_channels=3, dim=2, spatial_size=5)
    encoding = {"kind": "images", "settings": {"threshold": None}}
    description = {"network": network.built_from, "encoding": encoding}
    write_model(tmp_path / "model.safetensors", network.state_dict(), description)
    images = torch.randn(2, 3, 5, 5)
    x, session = (
        sl.SparseTensor.from_dense(images),
        exported(tmp_path / "model.safetensors", tmp_path),
    )
    assert_close(first_output(session, x.coords, x.features), network(images), TOLERANCE)


class Counting(sl.nn.Layer):
    def forward(self, x):
        return x.with_features(x.features / len(x.coords))


class Branching(sl.nn.Layer):
    def forward(self, x):
        return x if x.features.sum() > 0 else x.with_features(-x.features)


class Untranslated(torch.nn.Module):
    def forward(self, features):
        return features.digamma()


class Searching(sl.nn.Layer):
    def forward(self, x):
        return x.with_features(sl.ops.take_rows(x.features, sl.ops.find_rows(x, x.coords)))


class Random(sl.nn.Layer):
    def forward(self, x):
        return x.with_features(torch.rand_like(x.features))


@pytest.mark.parametrize(
    ("layer", "words"),
    [
        (Counting(), r"layer 1\.0, Counting: .* number of sites"),
        (Branching(), r"layer 1\.0, Branching: .* on a value"),
        (Searching(), r"layer 1\.0, Searching: "),
        (sl.nn.OnFeatures(Untranslated()), r"layer 1\.0\.module, Untranslated: .*digamma"),
        (sl.nn.Interpolate(), r"layer 1\.0, Interpolate: .*points"),
        (sl.nn.MaxPool(2), "gives other sites"),
        (Random(), "does not agree with sparselight on other sites"),
    ],
)
def test_what_cannot_be_exported_is_named_and_nothing_is_written(layer, words, tmp_path, capfd):
    network, path = sl.nn.Sequential(sl.nn.ReLU(), sl.nn.Sequential(layer)), tmp_path / "model.onnx"
    path.write_text("earlier")
    coords, features = random_sites(1, 1)
    with pytest.raises(sl.ExportError, match=words):
        sl.export_onnx(network, path, example=sl.SparseTensor(features, coords), overwrite=True)
    assert path.read_text() == "earlier"
    assert network.training
    assert capfd.readouterr() == ("", "")


def test_a_network_without_a_spec_needs_an_example(tmp_path):
    with pytest.raises(sl.ExportError, match="pass example="):
        sl.export_onnx(sl.nn.Linear(3, 3), tmp_path / "model.onnx")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("output=a.onnx", "either model=PATH or checkpoint=PATH"),
        ("model=MODEL output=a.safetensors", "must end in .onnx or .pt2"),
        ("model=MODEL output=a.onnx half=true", "float32"),
        ("model=absent.safetensors output=a.onnx", "cannot open the model file"),
        ("model=MODEL output=a.onnx", "needs onnxruntime, from the onnx extra"),
    ],
)
def test_mistakes_in_the_command(words, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    model = str(FORMATS / "v1/model.safetensors")
    with pytest.raises(SystemExit, match="2"):
        main(["export", *(word.replace("MODEL", model) for word in words.split())])
    assert message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())
