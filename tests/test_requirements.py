"""The least versions that an installer may choose."""

import re
from pathlib import Path

import pytest
from packaging.requirements import Requirement

PROJECT = (Path(__file__).parents[1] / "pyproject.toml").read_text()


@pytest.mark.parametrize(
    ("name", "broken", "working"),
    [("hydra-core", "1.3.1", "1.3.2"), ("safetensors", "0.5.3", "0.6.1")],
)
def test_versions_that_do_not_work_are_left_out(name, broken, working):
    (line,) = re.findall(rf'^  "({name}\b[^"]*)"', PROJECT, re.MULTILINE)
    assert list(Requirement(line).specifier.filter([broken, working])) == [working]
