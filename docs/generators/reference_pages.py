"""A Sphinx extension that writes `reference/generated` from the source, before each build."""

from pathlib import Path

import config_pages
import python_pages
from sphinx.application import Sphinx


def write_pages(app: Sphinx) -> None:
    folder = Path(app.srcdir, "reference", "generated")
    for name, text in (python_pages.pages() | config_pages.pages()).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, "utf-8")


def setup(app: Sphinx) -> None:
    app.connect("builder-inited", write_pages)
    app.connect("autodoc-process-docstring", python_pages.add_inherited_arguments, priority=600)
