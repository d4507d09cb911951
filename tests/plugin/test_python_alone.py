"""Training, saving and predicting as in a notebook: no command, no config and no callback."""

import gzip
import io
from functools import partial
from pathlib import Path

import laspy
import numpy as np
import pytest
import torch
from omegaconf import OmegaConf

import sparselight as sl
from helpers import FAMILIES
from las_files import copc
from plugin_parts import blob, blobs, both_packages, scans, small_network, small_unet, trainer
from sparselight.cli import main
from sparselight.configs import compose
from sparselight.configs.reading import read_choice
from sparselight.datamodules import DataError, Pendigits
from sparselight.datamodules.splits.record import SplitRecord
from sparselight.models.storage import read_model
from sparselight.tasks import Classification, Recipe, Regression, Segmentation, Task
from sparselight.utils.errors import ConfigError

STORED = Path(__file__).parents[1] / "formats"


def fitted(task, data, **options):
    fit = trainer(**options)
    fit.fit(task, data)
    return fit, fit.checkpoint_callback.best_model_path


def trained_on(task):
    record = SplitRecord.from_plain(task.input_encoding["samples"])
    return {sample.content for sample, split in record.samples if split == "train"}


def joined(batches, key):
    return torch.cat([batch[key] for batch in batches]).numpy()


@pytest.mark.parametrize("name", [*FAMILIES, "vae", "compat", "compat_sonata"])
def test_a_packaged_name_is_the_network_that_hydra_composes(name):
    assert read_choice("network", name) == OmegaConf.to_container(
        compose(f"network={name}").network
    )


def test_overrides_of_a_packaged_network():
    shape = {"in_channels": 2, "dim": 3, "num_classes": 4}
    by_name = sl.build_network("resnet", **shape, depths=[1, 1, 1], act="gelu")
    spec = compose("network=resnet", "network.depths=[1,1,1]", "network.act=gelu").network
    assert by_name.built_from == sl.build_network(spec, **shape).built_from
    assert "_target_" not in by_name.built_from["spec"]  # or its file would need trust
    with pytest.raises(sl.NetworkError, match="unknown parameter 'widts'; did you mean 'widths'"):
        sl.build_network("unet", **shape, widts=[8])
    with pytest.raises(sl.NetworkError, match="'u-net'; did you mean 'unet'"):
        sl.build_network("u-net", **shape)


@both_packages
def test_every_way_to_a_segmentation_gives_the_same_labels(package, tmp_path):
    data = scans(tmp_path / "tiles")
    task = Segmentation(small_unet(data), loss=["cross_entropy", "lovasz"])
    fit, checkpoint = fitted(task, data, package=package, max_epochs=2)
    assert "val/iou/tree" in fit.callback_metrics
    expected = joined(fit.predict(task, data), "probabilities")
    assert expected.shape == (800, 3)

    sl.save_model(task, "model.safetensors", data=data)
    loaded = Task.load_from_checkpoint(checkpoint)
    assert (type(loaded), loaded.settings()) == (Segmentation, task.settings())
    sl.save_model(loaded, "again.safetensors")
    assert read_model(Path("again.safetensors"))[1] == read_model(Path("model.safetensors"))[1]
    for model in (task, loaded, checkpoint, "model.safetensors"):
        predictor = sl.Predictor(model)
        assert predictor.classes == ["ground", "tree", "roof"]
        found = predictor(tmp_path / "tiles/test.laz").probabilities
        np.testing.assert_allclose(found, expected, atol=1e-5)
    assert task.network.training  # a Predictor has its own copy
    with pytest.raises(ConfigError, match="exists"):
        sl.save_model(task, "model.safetensors")


def test_the_commands_take_a_checkpoint_as_a_model(tmp_path, train):
    data = scans(tmp_path / "tiles")
    fit, checkpoint = fitted(task := Segmentation(small_unet(data)), data)
    (expected,) = fit.test(task, data, verbose=False)
    assert main(["evaluate", f"model={checkpoint}", "data.path=tiles", "output=scores"]) == 0
    scores = OmegaConf.load("scores/metrics.json")
    assert scores["test/mean_iou"] == pytest.approx(expected["test/mean_iou"])
    assert main(["predict", f"model={checkpoint}", "input=tiles/test.laz", "output=a.las"]) == 0
    assert (laspy.read("a.las").prediction == joined(fit.predict(task, data), "labels")).all()
    words = ["data=scans", "data.path=tiles", "task=segmentation", f"model='{checkpoint}'"]
    run, _ = train(*words, tiny=False)
    assert sl.load_model(run / "model.safetensors").built_from == task.network.built_from


def test_a_loaded_task_keeps_its_units_heads_and_way_of_training():
    optimizer = partial(torch.optim.SGD, lr=0.02, momentum=0.5)
    scheduler = partial(torch.optim.lr_scheduler.OneCycleLR, max_lr=0.02)
    task = Classification(
        small_network(heads={"mass": 1}),
        optimizer=optimizer,
        scheduler=scheduler,
        recipe=Recipe(freeze=["stem"]),
        heads={"mass": "regression"},
    )
    fit, checkpoint = fitted(task, blobs())
    expected = joined(fit.predict(task, blobs()), "mass/values")
    assert abs(expected.mean() - 107.5) < 20
    with open(checkpoint, "rb") as file:
        loaded = Classification.load_from_checkpoint(file)
    np.testing.assert_array_equal(
        joined(trainer().predict(loaded, blobs()), "mass/values"), expected
    )
    found = sl.Predictor(loaded)([blob(n) for n in range(20, 26)])
    np.testing.assert_allclose([one.heads["mass"].values[0] for one in found], expected, rtol=1e-6)

    more = trainer(max_epochs=2, enable_checkpointing=False)
    more.fit(loaded, blobs(), ckpt_path=checkpoint)
    assert (type(more.optimizers[0]), more.global_step) == (torch.optim.SGD, 8)
    assert more.lr_scheduler_configs[0].scheduler.total_steps == 8
    torch.testing.assert_close(loaded.network.stem.state_dict(), task.network.stem.state_dict())


def test_code_that_a_checkpoint_cannot_hold_is_asked_for_only_when_it_is_needed():
    loss = torch.nn.functional.multi_margin_loss
    task = Classification(small_network(), loss=loss, optimizer=lambda p: torch.optim.Adam(p))
    fit, checkpoint = fitted(task, blobs())
    loaded = Task.load_from_checkpoint(checkpoint)
    assert len(joined(trainer().predict(loaded, blobs()), "labels")) == 6
    with pytest.raises(ConfigError, match="pass loss="):
        trainer().test(loaded, blobs())
    loaded = Task.load_from_checkpoint(checkpoint, loss=loss)
    assert trainer().test(loaded, blobs(), verbose=False) == fit.test(task, blobs(), verbose=False)
    with pytest.raises(ConfigError, match="pass optimizer="):
        trainer().fit(loaded, blobs())
    with pytest.raises(sl.ModelFileError, match="of the task Classification, not Regression"):
        Regression.load_from_checkpoint(checkpoint)


def test_a_checkpoint_imports_nothing_without_trust():
    steps = [{"_target_": "torch.nn.PReLU"}, "global_avg_pool", {"linear": 2}]
    task = Classification(sl.build_network(steps, in_channels=1, dim=3))
    _, checkpoint = fitted(task, blobs())
    for load in (Task.load_from_checkpoint, sl.Predictor):
        with pytest.raises(sl.ModelFileError, match="would import and run torch.nn.PReLU"):
            load(checkpoint)
        assert load(checkpoint, trust=True).classes == ["flat", "round"]


class Mine(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.body = sl.nn.Sequential(sl.nn.SubmanifoldConv(1, 2, dim=3), sl.nn.GlobalAvgPool())

    def forward(self, x):
        return self.body(x)


class OwnTask(Classification):
    def __init__(self, width):
        super().__init__(small_network(depth=width))
        self.save_hyperparameters()


def test_a_network_or_a_task_of_ones_own():
    fit, checkpoint = fitted(task := Classification(Mine()), blobs())
    sl.save_model(task, "mine.safetensors")
    expected = joined(fit.predict(task, blobs()), "probabilities")[:1]
    loaded = Task.load_from_checkpoint(checkpoint, network=Mine())
    predictors = [sl.Predictor(task), sl.Predictor(loaded), sl.Predictor(checkpoint, into=Mine())]
    predictors += [
        sl.Predictor("mine.safetensors", into=m) for m in (Mine(), Classification(Mine()))
    ]
    for predictor in predictors:
        np.testing.assert_allclose(predictor(blob(20)).probabilities, expected, atol=1e-6)
    with pytest.raises(sl.ModelFileError, match="pass network="):
        Task.load_from_checkpoint(checkpoint)
    with pytest.raises(sl.ModelFileError, match="For the commands, register the module"):
        sl.Predictor("mine.safetensors")

    _, checkpoint = fitted(task := OwnTask(1), blobs(), default_root_dir="own")
    torch.testing.assert_close(
        OwnTask.load_from_checkpoint(checkpoint).state_dict(), task.state_dict()
    )
    with pytest.raises(sl.ModelFileError, match="call OwnTask.load_from_checkpoint"):
        Task.load_from_checkpoint(checkpoint)


@pytest.mark.parametrize("path", ["v1/checkpoints/last.ckpt", "scans-v1/run/checkpoints/best.ckpt"])
def test_stored_checkpoints_load_as_tasks(path):
    task = Task.load_from_checkpoint(STORED / path)
    model = sl.load_model((STORED / path).parents[1] / "model.safetensors")
    assert task.classes == model.classes
    torch.testing.assert_close(task.network.state_dict(), model.state_dict())


def test_a_stored_checkpoint_keeps_its_way_of_training():
    task = Task.load_from_checkpoint(STORED / "task-v1/plain.ckpt")
    assert (task.make_optimizer.func, task.make_optimizer.keywords) == (
        torch.optim.SGD,
        {"lr": 0.1},
    )
    assert task.make_scheduler.keywords == {"gamma": 0.5}
    assert not any(parameter.requires_grad for parameter in task.network.stem.parameters())
    expected = np.loadtxt(STORED / "task-v1/probabilities.txt")
    np.testing.assert_allclose(sl.Predictor(task)(blob(20)).probabilities[0], expected, atol=1e-5)


def test_data_that_would_give_wrong_scores_is_refused():
    fit, checkpoint = fitted(task := Classification(small_network()), blobs())
    with pytest.raises(DataError, match="'round' is number 1 for the task and 0 in the data"):
        fit.test(task, blobs(["round", "flat"]))
    with pytest.raises(DataError, match="other input: data.encoder was"):
        fit.test(Task.load_from_checkpoint(checkpoint), blobs(size=16))
    with pytest.raises(DataError, match="other input"):
        trainer().predict(Classification(small_network()), blobs(size=16), ckpt_path=checkpoint)
    with pytest.raises(DataError, match="other input"):
        sl.save_model(task, "a.safetensors", data=blobs(size=16))


def test_a_fine_tuned_task_remembers_all_that_it_has_trained_on():
    network = sl.build_network("vgg", in_channels=3, dim=2, num_classes=10, widths=[4])
    brief = {"max_steps": 1, "limit_val_batches": 0}
    _, checkpoint = fitted(Classification(network), Pendigits(), **brief)
    tuned = Task.load_from_checkpoint(checkpoint)
    before = trained_on(tuned)
    fitted(tuned, Pendigits(split_seed=1), **brief)
    assert trained_on(tuned) > before


def test_predict_on_bare_tensors_and_on_scans_in_tiles(tmp_path):
    data = scans(tmp_path / "tiles", tile_points=100)
    task = Segmentation(small_unet(data)).eval()
    x = next(iter(data.train_dataloader())).inputs
    (found,) = trainer().predict(
        task, torch.utils.data.DataLoader([x], None, collate_fn=lambda x: x)
    )
    assert torch.equal(found["labels"], task(x).features.argmax(1))
    with pytest.raises(DataError, match=r"Predictor\(task\) takes its file"):
        trainer().predict(task, data)


def test_a_loaded_regression_network_is_not_saved_without_its_units():
    with pytest.raises(TypeError, match="came from load_model"):
        sl.save_model(sl.load_model(STORED / "regression-v1/model.safetensors"), "a.safetensors")


def test_an_open_file_or_a_laspy_object_gives_what_its_path_does():
    predictor = sl.Predictor(STORED / "scans-v1/feet.safetensors")
    path = STORED / "scans-v1/feet/held.laz"  # whose CRS says that it is in feet
    expected, content = predictor(path).probabilities, path.read_bytes()
    Path("a.laz.gz").write_bytes(gzip.compress(content))
    written = io.BytesIO()
    written.write(content)
    with path.open("rb") as file, gzip.open("a.laz.gz") as packed, laspy.open(path) as reader:
        reader.read_points(5)
        for found in predictor([file, packed, reader, written, laspy.read(path)]):
            np.testing.assert_array_equal(found.probabilities, expected)
    with pytest.raises(DataError, match="file.name ="):
        predictor(io.StringIO("x,y,z\n1,2,3\n"))


def test_a_table_in_memory_and_copc_through_laspy(tmp_path):
    data = scans(tmp_path / "tiles", features=[])
    predictor = sl.Predictor(Segmentation(small_unet(data)), data=data)
    table = io.StringIO("x,y,z\n1,2,3\n4,5,6.5\n")
    table.name = "points.csv"
    expected = predictor(np.array([[1, 2, 3], [4, 5, 6.5]])).probabilities
    np.testing.assert_array_equal(predictor(table).probabilities, expected)
    Path("a.copc.laz").write_bytes(copc())
    expected = predictor("a.copc.laz").probabilities
    np.testing.assert_array_equal(predictor(laspy.read("a.copc.laz")).probabilities, expected)


def test_a_built_experiment_starts_where_the_command_does(train):
    words = ["network.widths=[4,8]", "optimizer.lr=0"]
    state = torch.get_rng_state()
    data, task = sl.build_experiment("pendigits_quick", *words)
    assert torch.equal(torch.get_rng_state(), state)
    run, _ = train("experiment=pendigits_quick", *words, "test=false", tiny=False)
    weights, described = read_model(run / "model.safetensors")
    for name, parameter in task.network.named_parameters():
        assert torch.equal(parameter, weights[name])
    trainer(max_steps=1, limit_val_batches=0).fit(task, data)
    sl.save_model(task, "model.safetensors")
    assert read_model(Path("model.safetensors"))[1] == described
    with pytest.raises(ConfigError, match="did you mean 'data.batch_size'"):
        sl.build_experiment(None, "batch_size=4")
