"""Which field of a scan holds its classes, and the class of each value there."""

import re
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..core.errors import DataError
from ..core.samples import Array
from ..formats.cloud import Cloud, field_key
from ..formats.guards import broken
from ..formats.las.sources import is_las
from .features import missing_field, value_name

_LABEL_FIELDS = (
    *("classification", "label", "labels", "class", "semantic", "segment"),
    *("semclass", "segment20", "segment200"),  # DALES Objects, and Pointcept's ScanNet
)


def is_label_name(name: str) -> bool:
    return field_key(name) in _LABEL_FIELDS


def label_fields(cloud: Cloud) -> list[str]:
    """The fields that may hold the classes. Of two with the same values, one is left."""
    names = [name for name in cloud.fields if is_label_name(name)]
    # Every LAS file has a classification, even if nobody has set it.
    names = [name for name in names if not _is_unset(name, cloud.fields[name])] or names
    distinct: list[str] = []
    for name in names:
        if not any(np.array_equal(cloud.fields[name], cloud.fields[n]) for n in distinct):
            distinct.append(name)
    return distinct


def only_label_field(path: Path, cloud: Cloud) -> str:
    names = label_fields(cloud)
    if not names:
        raise missing_field(path, cloud, "label field; name one with data.label or data.targets")
    if len(names) > 1:
        counts = (f"{name} ({len(np.unique(cloud.fields[name])):,} values)" for name in names)
        raise broken(
            path,
            f"its classes may be in {' or '.join(counts)}; say which, as in data.label={names[-1]}",
        )
    return names[0]


def class_of_value(label_map: Mapping[str, Any]) -> dict[str, str]:
    if not isinstance(label_map, Mapping):
        raise DataError(
            "data.label_map gives each class its values in braces, as in "
            f"'data.label_map={{ground:2,tree:[4,5]}}'; got {label_map!r}"
        )
    class_of: dict[str, str] = {}
    for name, values in label_map.items():
        if isinstance(values, Mapping) or values is None:
            raise DataError(f"data.label_map needs a value or a list for {name}, got {values!r}")
        for value in map(value_name, values if isinstance(values, list | tuple) else [values]):
            if class_of.setdefault(value, str(name)) != str(name):
                raise DataError(
                    f"label_map gives the value {value} to {class_of[value]} and {name}"
                    + advice_if_reversed(label_map)
                )
    return class_of


def split_class_name(name: str) -> tuple[bool, list[str]]:
    """Say whether a name is negated, and list the names that it joins.

    >>> split_class_name("not grass or tree"), split_class_name("Non-ground")
    ((True, ['grass', 'tree']), (True, ['ground']))
    """
    rest, negations = re.subn("^no[tn][ _-]", "", name, flags=re.IGNORECASE)
    return bool(negations), re.split("[ _]or[ _]", rest, flags=re.IGNORECASE)


def classes_meant_by(name: str, classes: Sequence[str]) -> list[str]:
    """Read a name such as `not ground` or `grass or tree`. Any other name is a class by itself.

    >>> classes_meant_by("not ground", ["ground", "tree", "roof"])
    ['tree', 'roof']
    """
    is_negated, listed = split_class_name(name)
    if name in classes or not set(listed) <= set(classes):
        return [name]
    return [own for own in classes if (own in listed) != is_negated] or [name]


def advice_if_reversed(label_map: Mapping[Any, Any]) -> str:
    """Write a map such as `{2: ground}` the right way round. Empty for any other map."""
    values_of: dict[str, list[str]] = {}
    for value, name in label_map.items():
        if not (str(value).lstrip("-").isdecimal() and isinstance(name, str)) or name.isdecimal():
            return ""
        values_of.setdefault(name, []).append(str(value))
    entries = ",".join(f"{name}:[{','.join(values)}]" for name, values in values_of.items())
    advice = f". The class comes first, as in {shlex.quote(f'data.label_map={{{entries}}}')}"
    return advice if entries else ""


def unlabelled_values(files: Sequence[tuple[Path, Mapping[str, Any]]]) -> set[str]:
    """The values that are no class in these parsed scans. In LAS, 0 means never classified."""
    with_zero = [(path, facts) for path, facts in files if "0" in facts["values"]]
    are_las = all(
        is_las(path) and field_key(facts["label"]) == "classification" for path, facts in with_zero
    )
    return {"-1", "nan", ""} | ({"0"} if are_las else set())


def _is_unset(name: str, values: Array) -> bool:
    is_classification = field_key(name) == "classification" and values.dtype.kind in "iuf"
    return is_classification and bool((values == 0).all() or (values == 1).all())
