"""The contenders compute the same thing. Nothing is timed here."""

from pathlib import Path

import pytest


@pytest.mark.parametrize("case", ["kernel_map", "unet_step", "inference", "vgg_step"])
def test_the_plain_baseline_agrees_with_ours(case, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parent.parent)
    from benchmarks import cases, scenes, timing

    work = getattr(cases, case)(*([] if case == "vgg_step" else [scenes.generate(40)]))
    assert timing.agree(work["sparselight"](), work["plain"](), tolerance=5e-3)
