"""Finding a cloud's fields by their usual names, and reading them as features."""

import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..core.errors import DataError
from ..core.samples import Array
from ..formats.cloud import Cloud, field_key
from ..formats.guards import broken
from ..sources.folder_structure import class_name

MAX_CATEGORIES = 256  # of one feature

# Other names of a field, as `_spelling` writes them. An array `color` gives `color_0` and so on.
_COLOUR_NAMES = {
    name: (name[0], f"diffuse{name}", *(f"{a}{i}" for a in ("color", "colors", "colour", "rgb")))
    for i, name in enumerate(("red", "green", "blue"))
}
_SYNONYMS = _COLOUR_NAMES | {
    f"n{axis}": (f"normal{axis}", f"normal{i}", f"normals{i}") for i, axis in enumerate("xyz")
}

# What a sensor that records one return for each pulse has in these fields.
_SINGLE_RETURN = {"severalreturns": 0, "lastreturn": 1, "returnnumber": 1, "numberofreturns": 1}


class RawFeatures(NamedTuple):
    """A file's features before anything is known of the other files."""

    matrix: Array  # [points, features]; a text is its place in `texts`
    texts: dict[str, list[str]]  # the distinct ones of each feature that is text


def find_field(cloud: Cloud, names: Sequence[str]) -> Array | None:
    """The first of these fields that the cloud has, however it spells it."""
    exact = dict(zip("xyz", cloud.points.T, strict=False)) | cloud.fields
    fields = {_spelling(written): values for written, values in exact.items()}
    fields |= {axis: exact[axis] for axis in "xyz" if axis in exact}
    if {"returnnumber", "numberofreturns"} <= fields.keys():
        fields.setdefault("severalreturns", fields["numberofreturns"] > 1)
        fields.setdefault("lastreturn", fields["returnnumber"] == fields["numberofreturns"])
    for usual, others in _SYNONYMS.items():
        if other := next((other for other in others if other in fields), None):
            fields.setdefault(usual, fields[other])
    for name in names:
        # A table's reader has made `height` of the heading `Height (m)`.
        for spelling in (_spelling(name), field_key(name)):
            if spelling in fields:
                return exact.get(name, fields[spelling])
    return None


def is_colour(name: str) -> bool:
    """Not for a single letter, since `r` may as well be a radius or a reflectance."""
    spelling = _spelling(name)
    names = (known for usual, others in _COLOUR_NAMES.items() for known in (usual, *others))
    return len(spelling) > 1 and spelling in names


def normal_axis(name: str) -> int | None:
    """The axis of a field that is a component of the surface's normal; None for any other."""
    names = [(f"n{axis}", *_SYNONYMS[f"n{axis}"]) for axis in "xyz"]
    return next((axis for axis, known in enumerate(names) if _spelling(name) in known), None)


def is_of_returns(name: str) -> bool:
    return _spelling(name) in _SINGLE_RETURN


def value_without_sensor(name: str) -> float:
    """Of returns, intensity or a colour, where the sensor does not record that."""
    return _SINGLE_RETURN.get(_spelling(name), 0)


def is_intensity(name: str) -> bool:
    return _spelling(name) in ("intensity", "reflectance", "remission")


def depends_on_sensor(name: str) -> bool:
    return is_of_returns(name) or is_intensity(name) or is_colour(name)


def is_same_field(name: str, other: str) -> bool:
    return _spelling(name) == _spelling(other)


def _spelling(name: str) -> str:
    return name.lower().removeprefix("scalar_").replace("_", "")


def required_field(path: Path, cloud: Cloud, name: str) -> Array:
    values = find_field(cloud, [name])
    if values is None:
        raise missing_field(path, cloud, f"field {name!r}")
    return values


def missing_field(path: Path, cloud: Cloud, wish: str) -> DataError:
    has = ", ".join(cloud.fields) or "only x, y, z"
    return broken(path, f"it has no {wish}. Its fields are {has}")


def raw_features(
    path: Path,
    cloud: Cloud,
    names: Sequence[str],
    categorical: Collection[str] | None,
    any_sensor: bool = False,
) -> RawFeatures:
    """`categorical` names the features that are read as text; None leaves that to their content.

    With `any_sensor`, a cloud may lack returns, intensity and colours, as a LAS file has zeros.
    So may a point: its returns then read as "1 of 1", and its intensity or colour stays NaN.
    """
    matrix, texts = np.zeros((len(cloud.points), len(names)), order="F"), {}
    for index, name in enumerate(names):
        if any_sensor and depends_on_sensor(name) and find_field(cloud, [name]) is None:
            matrix[:, index] = value_without_sensor(name)
            continue
        values = required_field(path, cloud, name)
        is_text = values.dtype.kind in "USO"
        if name in (categorical or ()) or (is_text and _holds_words(values)):
            texts[name], matrix[:, index] = distinct_names(values)
            check_category_count(path, name, len(texts[name]))
        elif is_text:
            raise broken(path, f"the feature {name} holds text or empty cells among its numbers")
        else:
            matrix[:, index] = values
            if any_sensor and is_of_returns(name):
                matrix[_lacks_returns(cloud, values), index] = value_without_sensor(name)
    return RawFeatures(matrix, texts)


def _lacks_returns(cloud: Cloud, values: Array) -> Array:
    """Mark the points where a feature of the returns, or a field that gives it, is not finite."""
    is_lacking: Array = ~np.isfinite(values)
    if values.dtype.kind == "b":  # worked out from these two
        for name in ("return_number", "number_of_returns"):
            field = find_field(cloud, [name])
            if field is not None and field.dtype.kind == "f":
                is_lacking |= ~np.isfinite(field)
    return is_lacking


def check_category_count(path: Path, name: str, count: int) -> None:
    if count > MAX_CATEGORIES:
        limit = f"the limit is {MAX_CATEGORIES}"
        raise broken(path, f"the feature {name} has {count:,} different texts; {limit}")


def distinct_names(values: Array) -> tuple[list[str], Array]:
    """The distinct values as text, and each value's place among them."""
    distinct, places = np.unique(
        values.astype(str) if values.dtype.kind in "SO" else values, return_inverse=True
    )
    return [value_name(value) for value in distinct.tolist()], places


def value_name(value: Any) -> str:
    is_whole = isinstance(value, bool) or (isinstance(value, float) and value.is_integer())
    return class_name(str(int(value) if is_whole else value))


def _holds_words(values: Array) -> bool:
    """False for numbers among which some cells are empty or damaged."""
    texts, counts = np.unique(values.astype(str), return_counts=True)
    is_number = np.array(
        [bool(re.fullmatch(r"[-+]?[\d.,]+([eE][-+]?\d+)?", t)) for t in texts], bool
    )
    return bool(counts[~is_number & (texts != "")].sum() > counts[is_number].sum())
