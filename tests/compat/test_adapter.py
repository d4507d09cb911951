"""Other libraries' models as our networks. They are compared with the same weights in `sl.nn`."""

import json
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file
from torch import nn

import sparselight as sl
from helpers import assert_close, assert_same_function, random_sparse
from sparselight import scn
from sparselight.cli import main
from sparselight.compat import Adapter, spconv
from sparselight.compat import minkowski as ME

MODELS = """
import torch
import MinkowskiEngine as ME
import sparseconvnet as scn
import spconv.pytorch as spconv

class Net(torch.nn.Sequential):
    def load_weights(self, path):  # published models often have one, which is not the adapter's
        raise NotImplementedError

def minkowski(in_channels, out_channels, D, width=4):
    return Net(
        ME.MinkowskiConvolution(in_channels, width, 3, 2, dimension=D),
        ME.MinkowskiBatchNorm(width),
        ME.MinkowskiGlobalMaxPooling(),
        ME.MinkowskiLinear(width, out_channels),
    )

class Backbone(torch.nn.Module):
    def __init__(self, in_channels):
        super().__init__()
        self.down = spconv.SparseConv2d(in_channels, 4, 3, 2)

    def forward(self, batch):
        x = spconv.SparseConvTensor(batch["rows"], batch["at"], batch["shape"], batch["count"])
        return {"levels": [x, self.down(x)]}

class Pointwise(torch.nn.Module):
    def __init__(self, in_channels):
        super().__init__()
        self.layers = scn.Sequential(
            scn.InputLayer(2, 64), scn.NetworkInNetwork(in_channels, 4, False), scn.OutputLayer(2)
        )

    def forward(self, points):
        return self.layers(points)
"""
SHORT = "trainer.max_epochs=1 trainer.accelerator=cpu trainer.enable_progress_bar=false trainer.limit_train_batches=2 trainer.limit_val_batches=1 test=false callbacks=checkpoints +callbacks.sanitation._target_=sparselight.callbacks.Sanitation"
HEAD = "network.after=[global_avg_pool,{linear:$num_classes}]"


class Calling(nn.Module):
    def __init__(self, layers, function):
        super().__init__()
        self.layers, self.function = layers, function

    def forward(self, *arguments):
        return self.function(self.layers, *arguments)


def batch(is_bounded=False):
    """Shuffled rows of samples 0 and 2 of four, far apart and partly negative if unbounded."""
    x = random_sparse((9, 8), 3, 0.5)
    samples, positions = x.coords[:, :1], x.coords[:, 1:]
    if not is_bounded:
        positions = positions + samples * 5000 - 3
    coords = torch.cat([2 * samples, positions], 1)
    return sl.SparseTensor(x.features, coords, (10, 8) if is_bounded else None, batch_size=4)


def down_and_up(library):
    """A 2/2 convolution and its transpose in a library's layers, and in ours."""
    down, up = (
        sl.nn.Conv(3, 4, 2, 2, dim=2, bias=False),
        sl.nn.ConvTranspose(4, 5, 2, 2, dim=2, bias=False),
    )
    weights = down.weight.detach(), up.weight.detach().transpose(0, 1)
    if library == "minkowski":
        first = ME.MinkowskiConvolution(3, 4, 2, 2, dimension=2)
        second = ME.MinkowskiConvolutionTranspose(4, 5, 2, 2, dimension=2)
        model, axes = nn.Sequential(first, second), (3, 2, 1, 0)
    elif library == "spconv":
        first = spconv.SparseConv2d(3, 4, 2, 2, bias=False, indice_key="a")
        second = spconv.SparseInverseConv2d(4, 5, 2, "a", bias=False)
        model, axes = spconv.SparseSequential(first, second), (0, 2, 3, 1)
    else:
        first, second = (
            scn.Convolution(2, 3, 4, 2, 2, False),
            scn.Deconvolution(2, 4, 5, 2, 2, False),
        )
        model, axes = scn.Sequential(first, second), (2, 3, 1, 0)
    for parameter, weight in zip(model.parameters(), weights, strict=True):
        parameter.data = weight.permute(axes).reshape(parameter.shape).clone()
    return model, sl.nn.Sequential(down, up)


@pytest.mark.parametrize("is_bounded", [False, True])
@pytest.mark.parametrize("library", ["minkowski", "spconv", "scn"])
def test_a_result_for_each_site_and_a_coarser_one(library, is_bounded):
    (model, ours), x = down_and_up(library), batch(is_bounded)
    adapter = Adapter(model, in_channels=3, dim=2)
    y = adapter(x)
    assert (adapter.gives, adapter.out_channels, y.coords is x.coords) == ("sparse", 5, True)
    assert_same_function(y.features, ours(x).features, [x.features])
    coarse = Adapter(model[0], in_channels=3, dim=2)(x)
    assert_close(sl.ops.global_max_pool(coarse), sl.ops.global_max_pool(ours[0](x)))
    assert adapter(sl.ops.prune(x, x.coords[:, 0] > 9)).features.shape == (0, 5)


def test_rows_by_sample_keep_the_places_of_empty_samples():
    def pooled(layer, features, offsets):
        starts = [0, *offsets[:-1].tolist()]
        return torch.stack([features[a:b].mean(0) for a, b in zip(starts, offsets, strict=True)])

    x, unused = batch(), ME.MinkowskiReLU()
    for model, inputs in (
        (ME.MinkowskiGlobalAvgPooling(), None),
        (ME.MinkowskiGlobalAvgPooling(), ["field"]),
        (Calling(unused, pooled), ["features", "offsets"]),
    ):
        adapter = Adapter(model, inputs=inputs, in_channels=3, dim=2)
        assert_same_function(adapter(x), sl.ops.global_avg_pool(x), [x.features])
        assert adapter(sl.ops.prune(x, x.coords[:, 0] > 9)).tolist() == [[0] * 3] * 4


def test_one_site_in_one_sample_is_not_ambiguous():
    x = sl.SparseTensor(torch.ones(1, 3), torch.tensor([[0, -5, 5]]))
    for function, kind in (
        (lambda _, y: y.F, sl.SparseTensor),
        (lambda pool, y: pool(y).F, torch.Tensor),
    ):
        model = Calling(ME.MinkowskiGlobalMaxPooling(), function)
        assert type(Adapter(model, in_channels=3, dim=2)(x)) is kind


def test_trying_the_model_leaves_no_trace():
    model = nn.Sequential(ME.MinkowskiBatchNorm(3), ME.MinkowskiDropout(), ME.MinkowskiBatchNorm(3))
    model[2].eval()
    random = torch.get_rng_state()
    Adapter(Calling(model, lambda layers, x: layers(x + torch.rand(3))), in_channels=3, dim=2)
    assert [layer.training for layer in model] == [True, True, False]
    assert model[0].bn.num_batches_tracked == 0
    assert torch.equal(torch.get_rng_state(), random)


@pytest.mark.parametrize(
    ("message", "model", "options"),
    [
        ("did you mean 'offsets'", ME.MinkowskiReLU(), {"inputs": [{"a": "offset"}]}),
        ("inputs must be the list", ME.MinkowskiReLU(), {"inputs": "tensor"}),
        ("layers of one stand-in, but has those of none", nn.ReLU(), {}),
        ("fails when it is called with inputs", ME.MinkowskiLinear(4, 2), {}),
        (
            "gave a dict with ..a..; set output",
            Calling(ME.MinkowskiReLU(), lambda _, x: {"a": x}),
            {},
        ),
        ("output names 2, but", Calling(ME.MinkowskiReLU(), lambda _, x: (x, x)), {"output": 2}),
        ("outside the model's grid_size", spconv.SubMConv2d(3, 1, 3), {"grid_size": 8}),
        ("cannot import the model 'their_absent.Net'", "their_absent.Net", {}),
        ("cannot make torch.nn.Linear: .*in_features", "torch.nn.Linear", {}),
    ],
)
def test_a_mistake_is_explained(message, model, options, own_imports):
    with pytest.raises((ValueError, TypeError), match=message):
        Adapter(model, in_channels=3, dim=2, **options)(batch())


def small_adapter(classes):
    layers = ME.MinkowskiConvolution(3, 4, 3, dimension=2), ME.MinkowskiBatchNorm(4)
    return Adapter(nn.Sequential(*layers, ME.MinkowskiLinear(4, classes)), in_channels=3, dim=2)


def test_a_checkpoint_is_found_under_its_prefix_and_a_new_head_is_kept(tmp_path):
    state, adapter = small_adapter(7).model.state_dict(), small_adapter(2)
    nested = {"epoch": 3, "state_dict": {f"module.backbone.{k}": v for k, v in state.items()}}
    nested["state_dict"]["module.criterion.weight"] = torch.ones(7)
    torch.save(nested, tmp_path / "theirs.pth")
    save_file(state, tmp_path / "theirs.safetensors")
    head = adapter.model[2].linear.weight.clone()
    for name in ("theirs.pth", "theirs.safetensors"):
        nn.init.zeros_(adapter.model[0].kernel)
        assert adapter.load_weights(tmp_path / name) == ["2.linear.weight", "2.linear.bias"]
        assert torch.equal(adapter.model[0].kernel, state["0.kernel"])
        assert torch.equal(adapter.model[2].linear.weight, head)


@pytest.mark.parametrize(
    ("message", "saved"),
    [
        ("lacks the model's 0.kernel", lambda state: dict(list(state.items())[1:])),
        ("no place for 3.kernel", lambda state: state | {"3.kernel": torch.ones(1)}),
        ("another layout", lambda state: state | {"0.kernel": state["0.kernel"].mT}),
        ("under each of ema., model.", lambda state: {"model": state, "ema": state}),
        ("only trust=true loads", lambda state: {"model": state, "folder": Path("runs")}),
    ],
)
def test_a_checkpoint_that_does_not_fit_changes_nothing(tmp_path, message, saved):
    adapter = small_adapter(2)
    before = adapter.model[2].linear.weight.clone()
    torch.save(saved(dict(small_adapter(2).model.state_dict())), tmp_path / "theirs.pth")
    with pytest.raises(sl.ModelFileError, match=message):
        adapter.load_weights(tmp_path / "theirs.pth")
    assert torch.equal(adapter.model[2].linear.weight, before)


@pytest.mark.parametrize("is_zip", [True, False])
def test_a_truncated_checkpoint_is_explained(tmp_path, is_zip):
    adapter, path = small_adapter(2), tmp_path / "theirs.pth"
    torch.save(adapter.model.state_dict(), path, _use_new_zipfile_serialization=is_zip)
    whole = path.read_bytes()
    for length in range(0, len(whole), 23):
        path.write_bytes(whole[:length])
        with pytest.raises(sl.ModelFileError, match="theirs.pth"):
            adapter.load_weights(path)


@pytest.mark.parametrize(
    "words",
    [
        "network.model=their_models.minkowski +network.arguments.width=6",
        f"network.model=their_models.Pointwise {HEAD}",
        f"network.model=their_models.Backbone {HEAD} network.output=[levels,1] network.inputs=[{{rows:features,at:coords,shape:spatial_size,count:batch_size}}]",
    ],
)
def test_a_model_by_name_trains_saves_and_predicts(own_imports, monkeypatch, words):
    monkeypatch.setenv("PL_GLOBAL_SEED", "0")
    Path("their_models.py").write_text(MODELS)
    assert (
        main(["train", "network=compat", *words.split(), *SHORT.split(), "hydra.run.dir=run"]) == 0
    )
    assert json.loads(Path("run/metrics.json").read_text())["val/loss"] > 0
    with pytest.raises(sl.ModelFileError, match="set trust to true"):
        sl.load_model("run/model.safetensors")
    predictor = sl.Predictor("run/model.safetensors", trust=True)
    drawing = {"strokes": [[[0, 9], [0, 0]]]}
    assert predictor(**drawing).probabilities.sum() == pytest.approx(1)
    if HEAD in words:
        assert predictor.embed(**drawing).shape == (1, 4)
    else:
        with pytest.raises(ValueError, match="cannot find the head"):
            predictor.embed(**drawing)


def test_a_run_starts_from_their_weights_and_its_model_does_without_them(own_imports, monkeypatch):
    monkeypatch.setenv("PL_GLOBAL_SEED", "0")
    Path("their_models.py").write_text(MODELS)
    monkeypatch.syspath_prepend(".")
    theirs = Adapter("their_models.minkowski", in_channels=3, dim=2, num_classes=10).model
    torch.save({"model": theirs.state_dict()}, "theirs.pth")
    words = "network.model=their_models.minkowski weights=theirs.pth freeze=adapter.model.0"
    assert (
        main(["train", "network=compat", *words.split(), *SHORT.split(), "hydra.run.dir=run"]) == 0
    )
    assert torch.equal(
        load_file("run/model.safetensors")["adapter.model.0.kernel"], theirs[0].kernel
    )
    Path("theirs.pth").unlink()
    theirs.load_state_dict(
        sl.load_model("run/model.safetensors", trust=True).adapter.model.state_dict()
    )
