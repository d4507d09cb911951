"""What the Matplotlib figures of points share: the classes' colours, a legend, and saving."""

import io
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import Normalize, to_rgb
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from numpy.typing import NDArray
from PIL import Image

IGNORED = (0.7, 0.7, 0.7)
HEIGHTS = "cividis"  # it has no green, which would be taken for vegetation
MOST_IN_LEGEND = 30

# As maps of lidar have them: a colour, its code in LAS, and a pattern for its names.
_USUAL = (
    ("#98df8a", "3", "grass|low ?veg.*"),
    ("#5fbf55", "4", "(bush|shrub).*|med.*veg.*"),
    ("#2ca02c", "5", "(high ?)?veg.*|trees?|forest|canopy"),
    ("#ffbb78", "2", "ground|terrain|soil"),
    ("#d62728", "6", "buildings?|roofs?|houses?"),
    ("#1f77b4", "9", "water"),
    ("#6b6b6b", "1", "unclassified|other"),
)
# Places in Matplotlib's `tab20`: its strong colours and then its pale ones, without the greys.
_ORDER = (0, 2, 4, 6, 8, 10, 12, 16, 18, 1, 3, 5, 7, 9, 11, 13, 17, 19)
_LIKE_USUAL = range(6 + 1)  # its blues, oranges, greens and red


def class_colours(
    classes: Sequence[str], label_map: Mapping[str, str] | None = None
) -> NDArray[Any]:
    """Give `[classes + 1, 3]` colours from 0 to 1. The last row serves the label -1.

    Ground, vegetation, buildings and water have their usual colours. They are told by their names,
    or else by their codes: those in `label_map`, or names that are numbers.

    >>> bool((class_colours(["2", "5"]) == class_colours(["ground", "trees"])).all())
    True
    """
    codes = label_map or {name: name for name in classes}
    colours: dict[str, Any] = {}
    for colour, code, pattern in _USUAL:
        named = [n for n in classes if re.fullmatch(pattern, n.lower().replace("_", " "))]
        for number, name in enumerate(named):
            colours[name] = tuple(0.65**number * part for part in to_rgb(colour))
        if named and code in codes and codes[code] not in named:
            codes = {}  # they are not those of LAS
    for colour, code, _ in sorted(_USUAL, key=lambda usual: usual[1], reverse=True):
        if codes.get(code) in classes and to_rgb(colour) not in colours.values():
            colours.setdefault(codes[code], to_rgb(colour))
    places = sorted(_ORDER, key=_LIKE_USUAL.__contains__) if colours else _ORDER
    spare = (colormaps["tab20"](place)[:3] for place in places)
    free = cycle(c for c in spare if not any(np.allclose(c, used) for used in colours.values()))
    return np.array([*(colours.get(name) or next(free) for name in classes), IGNORED])


def height_colours(heights: NDArray[Any]) -> NDArray[Any]:
    """Give `[points, 3]` colours from 0 to 1, from dark for the lowest to bright."""
    shares = Normalize(*np.quantile(heights, (0.01, 0.99)))(heights)
    return np.asarray(colormaps[HEIGHTS](shares))[:, :3]


def add_class_legend(
    figure: Figure, classes: Sequence[str], palette: NDArray[Any], drawn: Iterable[int]
) -> None:
    """Put a legend of the `drawn` labels below a figure."""
    shown = sorted(drawn)[:MOST_IN_LEGEND]
    names = [classes[label] if label >= 0 else "(ignored)" for label in shown]
    patches = [Patch(color=colour) for colour in palette[shown]]
    add_legend(figure, patches, names, loc="outside lower center", ncols=8)


def add_legend(figure: Figure, handles: Sequence[Any], names: Sequence[str], **style: Any) -> None:
    """The names stay text, though Matplotlib would read `$` and a leading `_` as marks."""
    legend = figure.legend(handles, ["name"] * len(names), **style)
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set(text=name[:40], parse_math=False)


@contextmanager
def without_glyph_warnings() -> Iterator[None]:
    """The font lacks some scripts."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")
        yield


def as_png(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    with without_glyph_warnings():
        figure.savefig(buffer, format="png", dpi=100)
    return buffer.getvalue()


def stacked(pictures: Sequence[bytes]) -> bytes:
    """Join PNG pictures into one, from top to bottom."""
    if len(pictures) == 1:
        return pictures[0]
    parts = [Image.open(io.BytesIO(picture)) for picture in pictures]
    tops = np.cumsum([0, *(part.height for part in parts)]).tolist()
    whole, buffer = Image.new("RGB", (max(p.width for p in parts), tops[-1]), "white"), io.BytesIO()
    for part, top in zip(parts, tops, strict=False):
        whole.paste(part, (0, top))
    whole.save(buffer, "PNG")
    return buffer.getvalue()
