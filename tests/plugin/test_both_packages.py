"""Our classes under the Trainer of `pytorch_lightning` and under that of `lightning`."""

import importlib
import inspect
from pathlib import Path

import lightning.pytorch
import pytest
import pytorch_lightning
import torch

import sparselight as sl
from helpers import run_python
from plugin_parts import blobs, both_packages, small_network, trainer
from sparselight import callbacks
from sparselight.tasks import Classification


def trained(package, name):
    pytorch_lightning.seed_everything(0, verbose=False)
    task, data = Classification(small_network()), blobs()
    ours = [getattr(callbacks, key)() for key in ("NonFiniteGuard", "SamplePictures", "Inspection")]
    ours += [callbacks.Confusion(figures=False), callbacks.Sanitation(f"{name}.safetensors")]
    best = package.callbacks.ModelCheckpoint(name, monitor="val/loss")
    fit = trainer(package, callbacks=[*ours, best], max_epochs=2, gradient_clip_val=1.0)
    fit.fit(task, data)
    (scores,) = fit.test(task, data, ckpt_path="best", verbose=False)
    return scores, best.best_model_path


def test_both_trainers_give_the_same_model_in_one_process():
    (scores, _), (others, path) = trained(pytorch_lightning, "a"), trained(lightning.pytorch, "b")
    assert scores == others
    assert "test/macro_f1" in scores
    first, second = (sl.load_model(f"{name}.safetensors").state_dict() for name in "ab")
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    assert "conversions" in torch.load(path)["sparselight"]  # Sanitation wrote it


@both_packages
def test_a_trainer_takes_only_our_own_hooks_for_overridden(package):
    helpers = importlib.import_module(f"{package.__name__}.utilities.model_helpers")
    task, data = Classification(small_network()), blobs()
    fit = trainer(package, max_steps=1, enable_checkpointing=False)
    fit.fit(task, data)
    for part, base in ((task, package.LightningModule), (data, package.LightningDataModule)):
        ours = [c for c in type(part).__mro__ if "lightning_bases" not in c.__module__]
        defined = {n for c in ours if c.__module__.startswith("sparselight") for n in vars(c)}
        hooks = {n for n in dir(base) if inspect.isfunction(inspect.getattr_static(base, n))}
        hooks = {n for n in hooks if n[0] != "_" and not hasattr(getattr(base, n), "__wrapped__")}
        assert {n for n in hooks if helpers.is_overridden(n, part)} == hooks & defined


@pytest.mark.slow
@pytest.mark.parametrize(
    ("before", "package"),
    [("sys.modules['lightning'] = None", "pytorch_lightning"), ("", "lightning")],
    ids=["lightning is absent", "lightning is imported after us"],
)
def test_neither_the_order_of_imports_nor_a_second_package_matters(before, package):
    run_python(
        f"""
import sys
{before}
import sparselight as sl
from sparselight.callbacks import Sanitation
from sparselight.datamodules import Pendigits
from sparselight.tasks import Classification
import {package} as L

network = sl.build_network("vgg", in_channels=3, dim=2, num_classes=10, widths=[4])
fit = L.Trainer(max_steps=1, limit_val_batches=0, accelerator="cpu", callbacks=Sanitation("m"))
fit.fit(Classification(network), Pendigits())
"""
    )
    assert sl.Predictor(Path("m")).classes == list("0123456789")


def test_the_command_names_the_package_that_a_users_class_must_be_of(fails):
    words = ["~data", "+data._target_=lightning.LightningDataModule"]
    assert "must derive from a class of that package" in fails("train", *words)
