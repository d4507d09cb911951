"""The docs' own programs run. `make docs` checks the links inside the manual."""

import re
from pathlib import Path

import lightning
import pytest
import pytorch_lightning

from las_files import saved, terrain
from sparselight.network import registry

ROOT = Path(__file__).parent.parent
OUTSIDE_THE_SITE = [ROOT / "README.md", ROOT / "CONTRIBUTING.md"]
PAGES = [*OUTSIDE_THE_SITE, *sorted((ROOT / "docs").glob("*/*.md"))]
EXAMPLES = {page: re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL) for page in PAGES}
BRIEF = {"max_epochs": 1, "accelerator": "cpu", "num_sanity_val_steps": 0} | {
    f"limit_{stage}_batches": 1 for stage in ("train", "val", "test", "predict")
}


def name_of(page):
    return str(page.relative_to(ROOT))


def shortened(constructor):
    return lambda trainer, **options: constructor(trainer, **options | BRIEF)


@pytest.mark.parametrize("page", [page for page in PAGES if EXAMPLES[page]], ids=name_of)
def test_a_pages_python_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(registry.LAYERS, "entries", dict(registry.BUILT_IN))
    for trainer in (lightning.Trainer, pytorch_lightning.Trainer):
        monkeypatch.setattr(trainer, "__init__", shortened(trainer.__init__))
    Path("tiles").mkdir()
    saved(terrain(2000), Path("tiles/a.laz"))
    exec(compile("\n".join(EXAMPLES[page]), str(page), "exec"), {"__name__": __name__})


@pytest.mark.parametrize("page", OUTSIDE_THE_SITE, ids=name_of)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]+)#?([^)]*)", page.read_text()):
        assert (ROOT / target).exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", (ROOT / target).read_text(), re.MULTILINE)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]
