"""The contenders compute the same thing. Nothing is timed here."""

from pathlib import Path

import laspy
import numpy as np
import pytest

from las_files import saved, terrain


@pytest.mark.parametrize("case", ["kernel_map", "unet_step", "inference", "vgg_step"])
def test_the_plain_baseline_agrees_with_ours(case, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parent.parent)
    from benchmarks import cases, scenes, timing

    work = getattr(cases, case)(*([] if case == "vgg_step" else [scenes.generate(40)]))
    assert timing.agree(work["sparselight"](), work["plain"](), tolerance=5e-3)


def test_the_large_scans_are_tiled_without_overlap(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parent.parent)
    from benchmarks.large_scans import write_tiled

    write_tiled([saved(terrain(1000, 50, 50), tmp_path / "a.las")], tmp_path / "b.laz", 8500)
    scan = laspy.read(tmp_path / "b.laz")
    counts, _, _ = np.histogram2d(np.array(scan.x), np.array(scan.y), 3)
    assert counts.ravel().tolist() == pytest.approx([1000] * 8 + [500], abs=10)
