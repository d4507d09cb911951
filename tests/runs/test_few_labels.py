"""Scans in which only some patches are painted."""

import logging
from pathlib import Path

import laspy
import numpy as np
import pytest
import torch

import sparselight as sl
from sparselight.datamodules import Scans, VoxelEncoder

CODES = {"ground": 2, "roof": 6}
# Far from the high end of x, where a strip of all points would lie.
PATCHES = np.array([[12, 80], [20, 15], [35, 50]])


def save(name, patches=PATCHES, blank=0, seed=0):
    generator = np.random.default_rng(seed)
    places, is_roof = generator.uniform(0, 100, (30_000, 2)), generator.random(30_000) < 0.4
    is_painted = (np.abs(places[:, None] - patches).max(axis=2) < 3).any(axis=1)
    las = laspy.create(point_format=3)
    las.x, las.y, las.z = *places.T, 4.0 * is_roof
    las.classification = np.where(is_painted, np.where(is_roof, 6, 2), blank)
    Path("tiles").mkdir(exist_ok=True)
    las.write(f"tiles/{name}.las")
    return np.array([(is_painted & ~is_roof).sum(), (is_painted & is_roof).sum()])


def scans(**options):
    return Scans(
        "tiles", **{"label_map": CODES, "encoder": VoxelEncoder(1.0), "crop_size": 20.0} | options
    )


def labelled(samples):
    return {tuple(point) for sample in samples for point in sample.points[sample.label >= 0]}


@pytest.mark.parametrize(
    "options", [{}, {"balance": True}, {"tile_points": 12_000, "tile_margin": 5}]
)
def test_crops_and_validation_follow_the_labels_and_share_none(options):
    total = save("a").sum()
    data = scans(val_fraction=0.2, **options)
    crops = list(data.splits.train)
    assert all((crop.label >= 0).any() for crop in crops)
    tiles = list(data.val_dataloader().dataset.samples)
    validated = labelled(tiles)
    assert len(validated) == sum((tile.label >= 0).sum() for tile in tiles)
    assert len(validated) == pytest.approx(0.2 * total, rel=0.15)
    assert not validated & labelled(crops)
    assert len(validated | labelled(crops)) == total
    # Both see the points on the other side of the strip's edge.
    assert validated & {tuple(point) for crop in crops for point in crop.points}
    assert labelled(crops) & {tuple(point) for tile in tiles for point in tile.points}


def test_scans_get_crops_by_their_labels_and_one_without_any_is_left_out(caplog):
    save("a"), save("b", PATCHES[:1], seed=1)
    for seed in range(2, 8):
        save(f"unpainted_{seed}", PATCHES[:0], seed=seed)
    data = scans()
    with caplog.at_level(logging.WARNING):
        first, second = data.splits.train.crops.counts
    assert first / second == pytest.approx(3, rel=0.3)
    assert "Left out 6 scan(s) without any label" in caplog.text
    assert {row.split for row in data.split_listing() if "unpainted" in row.file} == {""}


def test_a_scan_that_is_mostly_unclassified_does_not_teach_that_class():
    counts, codes = save("a", blank=1), CODES | {"other": 1}
    data = scans(label_map=codes, most_unclassified=0.5)
    assert data.classes == ["ground", "roof", "other"]
    assert sum(data.few_label_counts().values()).tolist() == [*counts, 0]
    assert scans(label_map=codes).few_label_counts() == {}


@pytest.mark.slow
def test_a_run_counts_the_labels_and_keeps_the_models_rows_for_its_classes(train, caplog):
    counts = save("a", blank=1)
    words = ["experiment=fine_tune", "data.path=tiles", "optimizer.lr=1e-9", "trainer.max_epochs=1"]
    with caplog.at_level(logging.WARNING):
        folder, _ = train(*words, tiny=False)
    rows = {row[0]: row[1:] for row in map(str.split, caplog.text.splitlines()) if len(row) == 3}
    found = [sum(map(int, rows[name])) for name in ("ground", "building", "other")]
    assert found == [*counts, 0]
    assert "model: aerial\n" in (folder / "config.yaml").read_text()

    folder, _ = train(*words, "data.label_map={building:6,ground:2}", name="two", tiny=False)
    head = sl.load_model(folder / "model.safetensors").head.weight
    assert torch.allclose(head, sl.load_model("aerial").head.weight[[2, 0]], atol=1e-5)


def test_prediction_takes_the_unlabelled_points_too():
    save("a")
    batches = scans(val_fraction=0.2).predict_dataloader()
    assert sum(len(batch.targets) for batch in batches) == 30_000
