"""What the Matplotlib figures of points share: the classes' colours, a legend, and saving."""

import io
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from numpy.typing import NDArray

IGNORED = (0.7, 0.7, 0.7)

# Places in Matplotlib's `tab20`: its strong colours and then its pale ones, without the greys.
_ORDER = (0, 2, 4, 6, 8, 10, 12, 16, 18, 1, 3, 5, 7, 9, 11, 13, 17, 19)
# As maps of lidar have them: tan, green, red and blue.
_USUAL = {"ground": 3, "vegetation": 4, "building": 6, "buildings": 6, "water": 0}


def class_colours(classes: Sequence[str]) -> NDArray[Any]:
    """`[classes + 1, 3]` from 0 to 1. The last row serves the label -1."""
    usual = {name: _USUAL[name.lower()] for name in classes if name.lower() in _USUAL}
    free = [place for place in _ORDER if place not in usual.values()]
    others = [name for name in classes if name not in usual]
    places = usual | {name: free[number % len(free)] for number, name in enumerate(others)}
    colours = colormaps["tab20"](np.array([places[name] for name in classes], int))
    return np.vstack([np.asarray(colours)[:, :3], IGNORED])


def add_legend(figure: Figure, handles: Sequence[Any], names: Sequence[str], **style: Any) -> None:
    """The names stay text, though Matplotlib would read `$` and a leading `_` as marks."""
    legend = figure.legend(handles, ["name"] * len(names), **style)
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set(text=name[:40], parse_math=False)


def as_png(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the font lacks some scripts
        figure.savefig(buffer, format="png", dpi=100)
    return buffer.getvalue()
