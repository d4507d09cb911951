"""A wrong key, or a setting the wrong way round, is answered with the right one."""

import shlex
from pathlib import Path

import pytest

from sparselight.cli import main

STORED = Path(__file__).parents[1] / "formats"
PROJECT = Path(__file__).parents[2] / "examples/project"


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("epochs=3", "'trainer.max_epochs'"),
        ("--epochs 3", "trainer.max_epochs=3"),
        ("--batch-size=8", "data.batch_size=8"),
        ("lr=0.1", "'optimizer.lr'"),
        ("optimizer.learning_rate=0.1", "'optimizer.lr'"),
        ("workers=2", "'data.num_workers'"),
        ("strategy=ddp", "'trainer.strategy'"),
        ("trainer.batch_size=8", "'data.batch_size'"),
        ("trainer.epochs=8", "'trainer.max_epochs'"),
        ("experiment=scans data.voxel_size=1", "'data.encoder.voxel_size'"),
        ("experiment=scans network=resnet network.depth=1", "'network.depths'"),
        ("+task.lr=0.1", "'optimizer.lr'"),
        ("+recipe.max_epochs=1", "'trainer.max_epochs'"),
        ("+network.widht=4", "'network.width'"),
        ("+network.batch_size=4", "'data.batch_size'"),
        ("+max_epochs=4", "'trainer.max_epochs'"),
    ],
)
def test_train_names_the_key_that_was_meant(typed, meant, fails):
    assert f"did you mean {meant}" in fails("train", *typed.split())


def test_a_key_that_a_class_takes_only_needs_adding(fails):
    assert "(+optimizer.dampening=... would add it)" in fails("train", "optimizer.dampening=0")


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("path=tiles", "'data.path'"),
        ("--device cpu", "device=cpu"),
        ("data.voxel_size=1", "'data.encoder.voxel_size'"),
    ],
)
def test_evaluate_does_too(typed, meant, fails):
    model = STORED / "scans-v1/feet.safetensors"
    assert f"did you mean {meant}" in fails("evaluate", f"model={model}", *typed.split())


@pytest.mark.parametrize("written", ["{2:ground,5:tall,6:roof}", "{2:ground,5:tall,6:tall}"])
def test_a_reversed_label_map_is_written_out_the_right_way_round(written, tiles, fails, capsys):
    words = ["summary", "data=scans", "task=segmentation", "network=fcn", f"data.path={tiles}"]
    line = fails(*words, f"data.label_map={written}")
    assert "data.label_map={ground:[2],tall:[5" in line
    assert main([*words, shlex.split(line)[-1]]) == 0


def test_a_model_with_a_layer_of_ones_own_names_its_module(tmp_path, fails):
    from sparselight.models.storage import read_model, write_model

    weights, description = read_model(STORED / "v1/model.safetensors")
    description["network"]["spec"] = ["not_imported"]
    write_model(Path("own.safetensors"), weights, description | {"modules": ["layers"]})
    line = fails("evaluate", "model=own.safetensors")
    assert "unknown layer 'not_imported'" in line
    assert "add --config-dir FOLDER or imports=layers" in line
