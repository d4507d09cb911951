"""Each task learns a small made-up problem, and is scored on samples that it has not seen."""

from functools import partial

import numpy as np
import pytest
import torch
from pytorch_lightning import Trainer

import sparselight as sl
from sparselight.configs import compose
from sparselight.datamodules import (
    Collate,
    Datasets,
    Sample,
    ShapeEncoder,
    Values,
    Vectors,
    VoxelEncoder,
)
from sparselight.datamodules.transforms import Rotate
from sparselight.tasks import Autoencoding, Classification, Regression, Segmentation

pytestmark = pytest.mark.filterwarnings("ignore")


def token(generator, is_disc, radius=4.0):
    """Points on a ring or a disc around the origin."""
    angles = generator.uniform(0, 2 * np.pi, 120)
    radii = radius * (np.sqrt(generator.random(120)) if is_disc else np.ones(120))
    return radii[:, None] * np.column_stack([np.cos(angles), np.sin(angles)])


def ring_or_disc(generator):
    is_disc = int(generator.integers(2))
    return Sample(token(generator, is_disc), is_disc)


def ring_beside_disc(generator):
    outwards = np.vstack([token(generator, False), token(generator, True)])
    labels = np.repeat([0, 1], 120)
    angle = generator.uniform(0, 2 * np.pi)
    points = outwards + 12 * labels[:, None] * [np.cos(angle), np.sin(angle)]
    distances = Values(np.linalg.norm(outwards, axis=1), per_point=True)
    return Sample(points, labels, targets={"offset": Vectors(-outwards), "distance": distances})


def ellipse(generator):
    flatness = generator.uniform(0.2, 1)
    return Sample(token(generator, True) * [1, flatness], targets={"flatness": flatness})


def bar(generator):
    """A line along x, along y or along the diagonal."""
    direction = [[1, 0], [0, 1], [1, 1]][generator.integers(3)]
    return Sample(np.linspace(0, 1, 40)[:, None] * direction, 0)


def learnt(task, problem, encoder, network, outputs, heads=None, epochs=5, turn=True):
    """Train, and give the scores on new samples."""
    generator = np.random.default_rng(0)
    train, val = ([problem(generator) for _ in range(count)] for count in (96, 32))
    transforms = [Rotate(180)] if turn else []
    data = Datasets(
        train,
        val=val,
        encoder=encoder,
        transforms=transforms,
        batch_size=8,
        classes=2,
    )
    shape = {"in_channels": data.in_channels, "dim": 2, "spatial_size": data.spatial_size}
    built = sl.build_network(compose(*network).network, num_classes=outputs, heads=heads, **shape)
    schedule = partial(torch.optim.lr_scheduler.OneCycleLR, max_lr=0.02)
    quiet = {"enable_progress_bar": False, "enable_model_summary": False, "logger": False}
    trainer = Trainer(
        max_epochs=epochs,
        check_val_every_n_epoch=epochs,
        accelerator="cpu",
        enable_checkpointing=False,
        **quiet,
    )
    trainer.fit(task(built, scheduler=schedule), data)
    return {key.removeprefix("val/"): float(v) for key, v in trainer.callback_metrics.items()}


VGG = ["network=vgg", "network.width=8", "network.depth=2"]
UNET = ["network=unet", "network.widths=[12,16,24]", "network.depth=1"]


def test_classification_tells_rings_from_discs():
    scores = learnt(Classification, ring_or_disc, ShapeEncoder(size=15, extent=12), VGG, 2)
    assert scores["accuracy"] > 0.95


def test_segmentation_tells_a_rings_points_from_a_discs():
    scores = learnt(Segmentation, ring_beside_disc, VoxelEncoder(0.7), UNET, 2)
    assert scores["mean_iou"] > 0.9


def test_regression_finds_how_flat_an_ellipse_is():
    scores = learnt(Regression, ellipse, ShapeEncoder(size=15, extent=12), VGG, 1, turn=False)
    assert scores["r2"] > 0.8


def test_regression_finds_each_points_distance_from_the_centre():
    task = partial(Regression, targets="distance")
    assert learnt(task, ring_beside_disc, VoxelEncoder(0.7), UNET, 1)["r2"] > 0.7


def test_a_second_head_learns_offsets_under_rotation():
    """Offsets that did not turn would leave nothing to learn, and an R² of 0."""
    task = partial(Segmentation, heads={"offset": "regression"})
    scores = learnt(task, ring_beside_disc, VoxelEncoder(0.7), UNET, 2, {"offset": 2})
    assert scores["mean_iou"] > 0.9
    assert scores["offset/r2"] > 0.8


def test_autoencoding_grows_the_sites_of_its_input():
    network = ["network=vae", "network.widths=[16,16,16]", "network.latent=4"]
    encoder, tasks = ShapeEncoder(size=16, extent=12), []

    def task(built, **options):
        tasks.append(Autoencoding(built, beta=0.1, **options))
        return tasks[0]

    learnt(task, bar, encoder, network, None, epochs=15, turn=False)
    generator = np.random.default_rng(1)
    x = Collate(encoder)([bar(generator) for _ in range(16)]).inputs
    given, grown = ({*map(tuple, y.coords.tolist())} for y in (x, tasks[0].eval()(x)))
    assert len(given & grown) / len(given | grown) > 0.8  # one shape for all has 1/3
