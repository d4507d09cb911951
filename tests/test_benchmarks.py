"""The contenders compute the same thing. Nothing is timed here."""

import json
from pathlib import Path

import laspy
import numpy as np
import pytest
import torch

from las_files import saved, terrain


@pytest.mark.parametrize("case", ["kernel_map", "unet_step", "inference", "vgg_step"])
def test_the_plain_baseline_agrees_with_ours(case, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parent.parent)
    from benchmarks import cases, scenes, timing

    work = getattr(cases, case)(*([] if case == "vgg_step" else [scenes.generate(40)]))
    assert timing.agree(work["sparselight"](), work["plain"](), tolerance=5e-3)


def test_the_stand_ins_twins_agree_with_ours(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parent.parent)
    from benchmarks import scenes, stand_ins, timing

    coords = scenes.generate(40)
    features = torch.randn(len(coords), 6)
    models = stand_ins.models_of("narrow", with_spconv=False)
    ours, *twins = (model(features, coords).detach() for model in models.values())
    assert timing.agree(twins, [ours] * 3)


def test_the_large_scans_are_tiled_without_overlap(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parent.parent)
    from benchmarks.large_scans import write_tiled

    write_tiled([saved(terrain(1000, 50, 50), tmp_path / "a.las")], tmp_path / "b.laz", 8500)
    scan = laspy.read(tmp_path / "b.laz")
    counts, _, _ = np.histogram2d(np.array(scan.x), np.array(scan.y), 3)
    assert counts.ravel().tolist() == pytest.approx([1000] * 8 + [500], abs=10)


def test_a_cameras_rays_end_on_the_solids_and_a_heap_stacks(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parent.parent)
    from benchmarks.clutter import Solid, heap, scan

    down, origins = np.array([[0, 0, -1.0]]), np.array([[0.6, 0, 5], [0.9, 0.9, 5]])
    for round_axes, depths in [(0, [4, 4]), (2, [4, np.inf]), (3, [4.2, np.inf])]:
        solid = Solid(round_axes, np.ones(3), np.eye(3), np.zeros(3))
        assert solid.depths(origins, down)[0].tolist() == pytest.approx(depths)
    solids = heap(np.random.default_rng(0), 10)
    assert any(solid.centre[2] > solid.half_sides.max() + 0.05 for solid in solids)
    assert set(scan(np.random.default_rng(0), 2, width=40).fields["object"]) == {0, 1, 2}


def test_a_worker_computes_what_this_process_does_and_profiles_its_kernels(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parent.parent)
    from benchmarks import cases, profiles, scenes, timing, workers

    coords = scenes.generate(20)
    torch.manual_seed(0)
    expected = cases.convolution(coords, 4, 4)["plain"]()
    with workers.Worker(None, 1) as worker:
        assert timing.agree(worker.prepare("convolution", "sparselight", coords, 4, 4)(), expected)
        seconds = worker.ask(profiles.native_seconds, "convolution", (coords, 4, 4), 1)
    assert seconds.keys() == {"convolve", "weight_grad", profiles.OTHER}


def test_the_serial_share_is_amdahls(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parent.parent)
    from benchmarks.profiles import serial_share

    assert serial_share(1 / (0.2 + 0.8 / 4), ideal_gain=4) == pytest.approx(0.2)


@pytest.mark.slow
def test_the_parts_of_a_prediction_are_all_found(tmp_path, monkeypatch):
    root = Path(__file__).parent.parent
    monkeypatch.syspath_prepend(root)
    from benchmarks.prediction import python

    model = root / "tests/formats/scans-v1/run/model.safetensors"
    words = [f"model={model}", f"input={saved(terrain(), tmp_path / 'a.laz')}", "device=cpu"]
    printed = python(
        "-m", "benchmarks.prediction_parts", "predict", *words, f"output={tmp_path}/b.laz", cwd=root
    )
    parts = json.loads(printed.splitlines()[-1])
    assert [name for name, seconds in parts.items() if seconds != 0] == list(parts)


def test_painted_points_are_a_hundredth_and_are_not_scored(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parent.parent)
    from benchmarks.few_labels import paint

    scan = terrain(30_000, 100, 100)
    scan.classification = np.resize([2, 5, 6], 30_000)
    (tmp_path / "painted").mkdir()
    (truth,) = paint([saved(scan, tmp_path / "a.las")], tmp_path / "painted", 0)
    kept = np.array(laspy.read(tmp_path / "painted/a.las").classification)
    assert (kept > 0).mean() == pytest.approx(0.01, rel=0.1)
    assert np.array_equal(truth, np.where(kept > 0, -1, np.resize([0, 1, 2], 30_000)))
