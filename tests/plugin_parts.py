"""Small tasks, data and Trainers, as a user makes them in Python."""

import lightning.pytorch
import numpy as np
import pytest
import pytorch_lightning

import sparselight as sl
from las_files import saved, terrain
from sparselight.datamodules import Datasets, Sample, Scans, ShapeEncoder, VoxelEncoder

both_packages = pytest.mark.parametrize(
    "package", [pytorch_lightning, lightning.pytorch], ids=lambda package: package.__name__
)
LABEL_MAP = {"ground": 2, "tree": 5, "roof": 6}


def trainer(package=pytorch_lightning, **options):
    quiet = {"enable_progress_bar": False, "enable_model_summary": False, "logger": False}
    brief = {"accelerator": "cpu", "max_epochs": 1, "num_sanity_val_steps": 0}
    return package.Trainer(**quiet | brief | options)


def blob(number):
    """Flat or round, and with a mass that grows with its number."""
    points = np.random.default_rng(number).normal(size=(60, 3)) * (1, 1, number % 2)
    return Sample(points, label=number % 2, targets={"mass": 100.0 + number})


def blobs(classes=("flat", "round"), size=8, **options):
    train, val, test = ([blob(n) for n in range(s, s + c)] for s, c in ((0, 16), (16, 4), (20, 6)))
    encoder = ShapeEncoder(size, size, size_feature=False)
    return Datasets(train, classes, val, test, encoder=encoder, batch_size=4, **options)


def small_network(outputs=2, **options):
    return sl.build_network("vgg", in_channels=1, dim=3, num_classes=outputs, widths=[4], **options)


def scans(folder, **options):
    if not folder.exists():
        folder.mkdir()
        for seed, split in enumerate(("train", "val", "test")):
            saved(terrain(800, 20, 20, seed=seed), folder / f"{split}.laz")
    settings = {"label_map": LABEL_MAP, "features": ["intensity"], "encoder": VoxelEncoder(1.0)}
    return Scans(folder, **settings | options)


def small_unet(data):
    shape = {"in_channels": data.in_channels, "dim": data.dim, "num_classes": data.num_classes}
    return sl.build_network("unet", **shape, widths=[4, 8], depth=1)
