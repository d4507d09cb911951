"""Predicted classes under their own codes, in the field where a client looks for them."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from sparselight.datamodules import Cloud
from sparselight.datamodules.features import find_field, is_same_field, missing_field
from sparselight.datamodules.formats.cloud import Legends
from sparselight.datamodules.formats.guards import broken
from sparselight.datamodules.formats.las_legend import CODED_FIELDS
from sparselight.datamodules.samples import Array

from ..utils.errors import ConfigError
from ..utils.spelling import unknown
from .predictor import Predictor

_LARGEST_CODE = 2**16 - 1
_NEVER_CLASSIFIED = 0  # as LAS has it
_RESERVED = ("x", "y", "z", "prediction", "confidence")


@dataclass(frozen=True)
class Delivery:
    """What `predict field=NAME` writes.

    Attributes:
        field: gets the codes.
        classes, codes: each class's name and its code.
        keep: points whose old value is one of these stay as they were.
        min_confidence: so do points that are predicted with less.
    """

    field: str
    classes: Sequence[str]
    codes: Sequence[int]
    keep: Collection[int] = ()
    min_confidence: float = 0.0

    @staticmethod
    def of(
        predictor: Predictor,
        field: str,
        codes: Mapping[Any, Any] | None = None,
        keep: Collection[Any] = (),
        min_confidence: Any = 0.0,
    ) -> "Delivery":
        """`codes` are for the classes that are not to have the first value of their `label_map`."""
        classes = predictor.classes
        if not (predictor.per_point and classes):
            raise ConfigError("field= is for a model that gives each point a class")
        if not field.strip() or field.lower() in _RESERVED:
            raise ConfigError(f"field must be a name such as classification, got {field!r}")
        if not isinstance(min_confidence, int | float) or not 0 <= min_confidence <= 1:
            raise ConfigError(f"min_confidence must be from 0 to 1, got {min_confidence!r}")
        given = {str(name): code for name, code in (codes or {}).items()}
        for name in given.keys() - set(classes):
            raise ConfigError(f"codes: {unknown('class', name, classes)}")
        label_map = getattr(predictor.data, "given_label_map", None) or {}
        first_values = {
            str(name): next(iter(values), None) if isinstance(values, list | tuple) else values
            for name, values in label_map.items()
        }
        chosen: list[Any] = [(first_values | given).get(name, name) for name in classes]
        for name, code in zip(classes, chosen, strict=True):
            if not _is_code(code):
                raise ConfigError(
                    f"the class {name} needs a code from 0 to {_LARGEST_CODE}, got {code!r}; "
                    f"give one as in codes={name}:1"
                )
        if wrong := [value for value in keep if not _is_code(value)]:
            raise ConfigError(f"keep lists codes, as in keep=7,18; got {wrong[0]!r}")
        field = next((name for name in CODED_FIELDS if is_same_field(name, field)), field)
        return Delivery(field, classes, [*map(int, chosen)], [*map(int, keep)], min_confidence)

    @property
    def legends(self) -> Legends:
        """Classes that share a code share its line."""
        names: dict[int, list[str]] = {}
        for name, code in zip(self.classes, self.codes, strict=True):
            names.setdefault(code, []).append(name)
        return {
            self.field: {code: " + ".join(shared) for code, shared in names.items()},
            "prediction": dict(enumerate(self.classes)),
        }

    def old_values(self, path: Path, cloud: Cloud) -> Array:
        """Of the field. Zeros if the cloud lacks it, or has text there."""
        old = find_field(cloud, [self.field])
        if old is None and self.keep:
            raise missing_field(path, cloud, f"field {self.field!r}, which keep= is about")
        is_text = old is not None and old.dtype.kind in "USO"
        if is_text and (self.keep or self.min_confidence):
            raise broken(path, f"its {self.field} holds text, which cannot stay among codes")
        if old is None or is_text:
            return np.full(len(cloud.points), _NEVER_CLASSIFIED, np.uint8)
        return old

    def new_values(self, old: Array, predicted: Mapping[str, Array]) -> Array:
        """`predicted` has the fields `prediction`, which is -1 for none, and `confidence`."""
        labels = predicted["prediction"]
        stays = (labels < 0) | (predicted["confidence"] < self.min_confidence)
        stays |= np.isin(old, list(self.keep))
        codes = np.array(self.codes, np.min_scalar_type(max(self.codes)))
        return np.where(stays, old, codes[labels])


def _is_code(value: Any) -> bool:
    return str(value).isdecimal() and int(str(value)) <= _LARGEST_CODE
