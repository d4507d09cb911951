"""The colours in a picture of objects: each its own, and those of what became of them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.colors import hsv_to_rgb

from sparselight.datamodules.core.samples import Array

from ...utils.figures import MOST_IN_LEGEND
from ..objects.decoders import PLAIN_CLASSES
from ..objects.matching import Outcome
from .picture_points import ShownPoints

BACKGROUND, _UNLABELLED = (0.9, 0.9, 0.9), (1.0, 0.95, 0.75)
_OUTCOME_COLOURS = {
    Outcome.FOUND: (0.6, 0.75, 0.62),
    Outcome.MISSED: (0.85, 0.0, 0.1),
    Outcome.SPLIT: (1.0, 0.6, 0.0),
    Outcome.MERGED: (0.1, 0.35, 0.9),
    Outcome.SPURIOUS: (0.6, 0.0, 0.7),
}
# Steps of these sizes fill a cube evenly, so objects with near numbers differ clearly.
_STEPS = (0.6180339887, 0.7548776662, 0.5698402910)


def object_colours(numbers: Array, others: Any = BACKGROUND) -> Array:
    """Give each point its object's colour from 0 to 1, or else its row of `others`."""
    distinct, places = np.unique(numbers, return_inverse=True)
    shares = distinct[:, None] * np.array(_STEPS) % 1
    colours = hsv_to_rgb((0, 0.55, 0.6) + shares * (1, 0.45, 0.4))[places]
    colours = np.where(numbers[:, None] == 0, others, colours)
    return np.where(numbers[:, None] < 0, _UNLABELLED, colours)


def colours_of_objects(shown: ShownPoints, palette: Array) -> dict[str, Array]:
    """Colour the points for each view. `palette` is that of the classes."""
    assert shown.objects is not None
    (found, true, outcomes), pale = shown.objects.T, _pale(palette)
    views = {"Prediction": object_colours(found, pale[shown.predicted])}
    if not (shown.truth >= 0).any():
        return views
    errors = np.array([*_OUTCOME_COLOURS.values(), BACKGROUND])[outcomes]
    errors[(true < 0) & (outcomes < 0)] = _UNLABELLED
    return {"Truth": object_colours(true, pale[shown.truth])} | views | {"Errors": errors}


def legend_of_objects(
    shown: ShownPoints, classes: Sequence[str], palette: Array
) -> list[tuple[str, Any]]:
    """Name the colours of the errors, with their numbers of objects, and those of no object."""
    assert shown.objects is not None
    others = np.unique(shown.predicted[shown.objects[:, 0] == 0])[:MOST_IN_LEGEND]
    entries: list[tuple[str, Any]] = [("no object", BACKGROUND)]
    if len(classes) > len(PLAIN_CLASSES):
        entries = [(classes[number], _pale(palette)[number]) for number in others]
    if not (shown.truth >= 0).any():
        return entries
    outcomes = [
        (f"{outcome.name.lower()}: {shown.outcomes[outcome]:,}", colour)
        for outcome, colour in _OUTCOME_COLOURS.items()
    ]
    unlabelled = [("not labelled", _UNLABELLED)] * bool((shown.objects[:, 1] < 0).any())
    return [*outcomes, *entries, *unlabelled]


def _pale(palette: Array) -> Array:
    """Give each class a colour for its points of no object. With only two, that is grey."""
    has_two = len(palette) <= len(PLAIN_CLASSES) + 1  # the last serves the label -1
    return np.broadcast_to(BACKGROUND, palette.shape) if has_two else 1 - (1 - palette) / 4
