"""The shell examples of the guides, made short."""

import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest

from sparselight.cli import main
from sparselight.network import registry

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
BRIEF = "trainer.max_epochs=1 trainer.limit_train_batches=2 trainer.limit_val_batches=1 test=false trainer.accelerator=cpu"


@pytest.mark.parametrize("page", ["sweeps.md", "gpus.md", "training.md"])
def test_the_commands_of_a_page_succeed(page, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(registry.LAYERS, "entries", dict(registry.BUILT_IN))
    shutil.copytree(ROOT / "examples/project", tmp_path / "examples/project")
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/guides" / page).read_text(), re.DOTALL)
    for line in "".join(blocks).splitlines():
        words = shlex.split(line) + BRIEF.split() * (" train " in line)
        assert words[0] == "sparselight"
        assert main(words[1:]) == 0
    assert list(tmp_path.glob("runs/**/model.safetensors"))
