"""An experiment with another network, optimizer or scheduler than its own."""

from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from omegaconf import OmegaConf

import sparselight as sl
from groves import save_groves
from helpers import FAMILIES, PER_SITE
from running import SHORT, aerial_on
from sparselight.cli import main
from sparselight.configs import compose
from sparselight.configs.reading import choices_of
from sparselight.runs.hydra_adapter import instantiate
from sparselight.tasks import DataView, Sums

DENSE = ["dense_vgg", "dense_lrn"]
FOR_SAMPLES = [name for name in FAMILIES if name not in PER_SITE]
FITTING = dict.fromkeys(choices_of("experiment"), FOR_SAMPLES) | {
    "scans": PER_SITE,
    "aerial_lidar": PER_SITE,
    "aerial": ["aerial", "unet"],
    "fine_tune": ["aerial"],
    "instances": PER_SITE,
    "molecules": [name for name in FOR_SAMPLES if name not in DENSE],  # its grid is unbounded
    "pendigits_vae": ["vae"],
    "fashion_mnist_dense": DENSE,  # its images are not sparse
}


def plain(config):
    return OmegaConf.to_container(config, resolve=True)


def made_up_data(experiment, request):
    """Overrides that give an experiment a little data of its kind."""
    generator, folder = np.random.default_rng(0), Path("data")
    folder.mkdir()
    if experiment == "aerial":
        return aerial_on(request.getfixturevalue("tiles"))
    if experiment in ("scans", "aerial_lidar", "fine_tune"):
        return [f"data.path={request.getfixturevalue('tiles')}"]
    if experiment == "instances":
        return save_groves(folder, columns=2)
    if experiment.startswith("fashion"):
        for name in ("train", "t10k"):
            images = generator.integers(0, 255, (40, 28, 28), np.uint8)
            labels = np.arange(40, dtype=np.uint8) % 10
            for ending, array in (("images-idx3", images), ("labels-idx1", labels)):
                header = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes()
                (folder / f"{name}-{ending}-ubyte").write_bytes(header + array.tobytes())
    elif experiment == "molecules":
        atoms = [
            f"{n // 3},{'CHO'[n % 3]},{x},{y},{z}"
            for n, (x, y, z) in enumerate(generator.normal(size=(60, 3)))
        ]
        (folder / "atoms.csv").write_text("\n".join(["sample,element,x,y,z", *atoms]))
        (folder / "targets.csv").write_text(
            "\n".join(["sample,gap", *(f"{n},{n}" for n in range(20))])
        )
    elif experiment == "pendigits_full":
        rows = [
            f"{n // 5},{n // 5 % 2},{x},{y}" for n, (x, y) in enumerate(generator.random((200, 2)))
        ]
        (folder / "pen.csv").write_text("\n".join(["sample,label,x,y", *rows]))
    else:
        return []
    return ["data.path=data"]


@pytest.mark.slow
@pytest.mark.parametrize("experiment", FITTING)
def test_every_experiment_takes_a_step_with_every_network_that_fits(experiment, request):
    words = [*made_up_data(experiment, request), "data.batch_size=2"]
    data, _ = sl.build_experiment(experiment, *words)
    view = DataView(data)
    shape = {"in_channels": data.in_channels, "dim": data.dim, "spatial_size": data.spatial_size}
    for name in FITTING[experiment]:
        config = plain(compose(f"experiment={experiment}", f"network={name}", *words))
        widths = {"num_classes": data.num_classes or 1}
        if experiment == "instances":
            widths = {"num_classes": 2, "heads": {"offset": 3}}
        network = sl.build_network(config["network"], **shape, **widths)
        task = instantiate("task", config["task"], network=network)
        task.adapt_once(view)
        task.step(view.example, Sums())["loss"].backward()
        optimizer = instantiate("optimizer", config["optimizer"], params=task.parameters())
        optimizer.step()
        assert all(torch.isfinite(parameter).all() for parameter in task.parameters()), name


@pytest.mark.parametrize(
    ("experiment", "choice"),
    [
        ("scans", "network=minkunet18"),
        ("pendigits_quick", "network=resnet"),
        ("pendigits_quick", "optimizer=adamw"),
        ("sparseconvnet", "optimizer=adamw"),
        ("molecules", "scheduler=cosine"),
        ("molecules", "scheduler=none"),
    ],
)
def test_only_the_replaced_section_loses_the_experiments_settings(experiment, choice):
    group = choice.partition("=")[0]
    found, own = (
        OmegaConf.to_container(compose(f"experiment={experiment}", *more))
        for more in ([choice], [])
    )
    assert found == own | {group: OmegaConf.to_container(compose(choice))[group]}


def test_its_own_choice_and_the_users_values_stay():
    config = compose("experiment=scans", "network=unet", "optimizer=sgd", "optimizer.lr=0.7")
    assert (config.network.depth, config.optimizer.weight_decay) == (1, 1e-4)
    assert config.scheduler.max_lr == 0.7
    config = compose("experiment=molecules", "task=classification", "task.label_smoothing=0")
    assert (config.task.loss, config.monitor.metric) == (None, "val/objective")
    assert (
        "confusion" not in compose("experiment=pendigits_quick", "callbacks=checkpoints").callbacks
    )
    assert compose("experiment=molecules", "~scheduler").get("scheduler") is None


@pytest.mark.parametrize(
    "top", ["# mine\n", "---\n", "\ufeff", f"# {'long ' * 200}\r\n---\r\n\r\n"]
)
def test_a_users_experiment_with_text_above_its_header(top, capsys):
    Path("project/experiment").mkdir(parents=True)
    text = f"{top}# @package _global_\nnetwork: {{widths: [4, 8]}}\nseed: 7\n"
    Path("project/experiment/mine.yaml").write_bytes(text.encode())
    assert (
        main(["train", "-cd", "project", "experiment=mine", "network=resnet", "--cfg", "job"]) == 0
    )
    config = yaml.safe_load(capsys.readouterr().out)
    assert (config["seed"], config["network"]["widths"]) == (7, [32, 64, 128])


def test_an_experiment_that_leaves_the_network_open_has_settings_for_any(capsys):
    Path("project/experiment").mkdir(parents=True)
    text = "# @package _global_\ndefaults: [override /network: '???']\nnetwork: {act: gelu}\n"
    Path("project/experiment/mine.yaml").write_text(text)
    assert main(["train", "-cd", "project", "experiment=mine", "network=resnet", "-c", "job"]) == 0
    assert yaml.safe_load(capsys.readouterr().out)["network"]["act"] == "gelu"


@pytest.mark.slow
def test_each_trial_of_a_sweep_has_the_settings_for_its_network(caplog):
    words = ["experiment=pendigits_quick", "network=vgg,deepcnet", "callbacks=checkpoints", *SHORT]
    assert (
        main(["train", "-m", *words, "trainer.max_epochs=1", "test=false", "hydra.sweep.dir=grid"])
        == 0
    )
    assert "its own choice: network.widths" in caplog.text
    configs = [
        yaml.safe_load(path.read_text()) for path in sorted(Path().glob("grid/*/config.yaml"))
    ]
    assert [config["network"]["widths"] for config in configs] == [
        [32, 64, 96, 128],
        [16, 32, 64, 96],
    ]
