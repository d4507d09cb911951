"""A run's weights do not depend on the workers that `data.num_workers=auto` chooses."""

from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from las_files import saved, terrain
from sparselight.datamodules.batching.loading import Batches
from sparselight.datamodules.batching.workers import Resources

pytestmark = pytest.mark.slow

SCANS = ["experiment=scans", "data.path=tiles", "network.widths=[8,8]", "data.crops_per_scan=32"]
SCANS += ["data.crop_size=40"]
DIGITS = ["network.width=4", "network.depth=1", "network.first=dropout", "data.max_sites=9000"]
BRIEF = ["trainer.max_epochs=2", "trainer.accelerator=cpu", "++callbacks.scan_views=null"]
BRIEF += ["trainer.limit_train_batches=8", "trainer.enable_progress_bar=false"]


@pytest.mark.parametrize("recipe", [SCANS, DIGITS], ids=["scans", "digits"])
def test_the_weights_are_the_same_bit_for_bit(train, monkeypatch, recipe):
    saved(terrain(30_000), Path("tiles/a.laz"))
    weights, made_here, make = [], [], Batches.__getitem__
    monkeypatch.setattr(Batches, "__getitem__", lambda *a: made_here.append(1) or make(*a))
    counts = []
    for cores in (1, 8):
        monkeypatch.setattr(Resources, "here", lambda _, n=cores: Resources(n, n, 2**36))
        folder, _ = train(*recipe, *BRIEF, name=f"run{cores}", tiny=False)
        weights.append(load_file(folder / "model.safetensors"))
        counts.append(len(made_here) - sum(counts))
    assert counts[1] <= counts[0] - 16  # the workers made the training batches
    assert all(torch.equal(weights[0][name], weights[1][name]) for name in weights[0])
