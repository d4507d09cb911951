import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

import sparselight as sl
from helpers import random_sparse, run_python
from sparselight.models.storage import write_model


def saved(path, spec):
    network = sl.build_network(spec, in_channels=2, dim=2).eval()
    write_model(path, network.state_dict(), {"network": network.built_from, "classes": ["a", "b"]})
    return network


@pytest.fixture
def path(tmp_path):
    saved(
        tmp_path / "model.safetensors", [{"submanifold_conv": 3}, "batch_norm", "global_avg_pool"]
    )
    return tmp_path / "model.safetensors"


def test_loading_needs_no_config_or_lightning_and_leaves_the_seed_alone(path):
    code = "import sys, sparselight as sl; print(sl.load_model(sys.argv[1]).classes, 'pytorch_lightning' in sys.modules, 'hydra' in sys.modules)"
    assert run_python(code, path).strip() == "['a', 'b'] False False"
    before = torch.get_rng_state()
    assert sl.load_model(path, "meta")[0].weight.is_meta
    assert torch.equal(torch.get_rng_state(), before)


def test_code_named_by_the_file_runs_only_if_trusted(path):
    network, x = saved(path, [{"_target_": "torch.nn.PReLU"}]), random_sparse((4, 4), 2)
    with pytest.raises(sl.ModelFileError, match="would import and run torch.nn.PReLU"):
        sl.load_model(path)
    assert torch.equal(sl.load_model(path, trust=True)(x).features, network(x).features)


def rewrite(path, weights=None, **changes):
    with safe_open(path, "pt") as file:
        metadata = file.metadata() | changes
    save_file(weights or {k: v.clone() for k, v in load_file(path).items()}, path, metadata)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:-5]), "truncated or not a model file"),
        (lambda path: torch.save({}, path), "is not a Lightning checkpoint"),
        (lambda path: path.unlink(), "cannot open"),
        (lambda path: save_file({"a": torch.ones(1)}, path), "sparselight did not write it"),
        (lambda path: rewrite(path, format_version="2"), "needs a newer sparselight"),
        (lambda path: rewrite(path, network='{"spec": 3}'), "cannot rebuild"),
        (lambda path: rewrite(path, {"a": torch.ones(1)}), "do not fit the network"),
    ],
)
def test_a_bad_file_gets_a_clear_error(path, damage, message):
    damage(path)
    with pytest.raises(sl.ModelFileError, match=message):
        sl.load_model(path)


def test_a_runs_folder_is_told_from_its_model_file(tmp_path):
    with pytest.raises(sl.ModelFileError, match=r"is a folder; .*model\.safetensors"):
        sl.load_model(tmp_path)


def test_weights_that_overflow_float16_replace_nothing(path):
    before = path.read_bytes()
    with pytest.raises(sl.ModelFileError, match="not finite in float16"):
        write_model(path, {"a": torch.tensor([1e6])}, {}, half=True)
    assert path.read_bytes() == before
