"""Sphinx's settings. `make docs` builds the site."""

import sys
from pathlib import Path

import sparselight

sys.path.insert(0, str(Path(__file__).parent / "generators"))

project, release = "sparselight", sparselight.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon", "reference_pages"]

myst_heading_anchors = 3
default_role = "code"  # docstrings mark code with single backticks, as Markdown does
highlight_language = "text"
smartquotes = False  # it would turn --config-dir into a dash

autodoc_inherit_docstrings = False  # torch and Lightning document their own hooks
autodoc_member_order = "bysource"
autodoc_preserve_defaults = True
autodoc_typehints = "none"
napoleon_use_ivar = True
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = project
html_show_copyright = False
html_static_path, html_css_files = ["static"], ["wide.css"]
