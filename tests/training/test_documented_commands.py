"""The shell examples of the how-to pages, made short."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
BRIEF = "trainer.max_epochs=1 trainer.limit_train_batches=2 trainer.limit_val_batches=1 test=false trainer.accelerator=cpu"


@pytest.mark.parametrize("page", ["sweeps.md", "distributed.md", "training.md"])
def test_the_commands_of_a_page_succeed(page, tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
    for line in "".join(blocks).splitlines():
        words = shlex.split(line) + BRIEF.split() * (" train " in line)
        result = subprocess.run(
            [sys.executable, "-m", *words], capture_output=True, text=True, timeout=400
        )
        assert result.returncode == 0, result.stdout + result.stderr
    assert list(tmp_path.glob("runs/**/model.safetensors"))
