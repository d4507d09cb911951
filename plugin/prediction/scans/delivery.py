"""Predicted classes under their own codes, in the field where a client looks for them."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from sparselight.datamodules import Cloud
from sparselight.datamodules.core.samples import Array
from sparselight.datamodules.formats.cloud import Legends
from sparselight.datamodules.formats.guards import broken
from sparselight.datamodules.formats.las.legend import CODED_FIELDS
from sparselight.datamodules.reading.features import find_field, is_same_field, missing_field

from ...utils.errors import ConfigError
from ...utils.spelling import unknown
from ..objects.decoders import ObjectDecoder
from ..predictor import Predictor
from .tally import Tally, listed

_LARGEST_CODE = 2**16 - 1
_UNCLASSIFIED = (0, 1)  # as LAS has them
_RESERVED = ("x", "y", "z", "prediction", "confidence")

# Why a predicted point stays as it was, and what would let it change.
_IN_KEEP = "have a code in keep="
_UNLEARNED = "have a code that the model never learned"
_AGREES = "have a code of their predicted class already"
_UNSURE = "are below min_confidence"
_REMEDIES = {
    _IN_KEEP: "Take codes out of keep=",
    _UNLEARNED: "Name codes in replace=",
    _UNSURE: "Lower min_confidence",
}


@dataclass(frozen=True)
class Delivery:
    """What `predict field=NAME` writes.

    Attributes:
        field: gets the codes.
        classes, codes: each class's name and the code that it is given.
        own_codes: for each class, the old codes that mean it already.
        replaced: the old codes that may change, besides negative and missing ones. None for all.
        keep: points whose old code is one of these stay as they were.
        min_confidence: so do points that are predicted with less.
    """

    field: str
    classes: Sequence[str]
    codes: Sequence[int]
    own_codes: Sequence[Sequence[int]]
    replaced: Sequence[int] | None
    keep: Sequence[int] = ()
    min_confidence: float = 0.0

    @staticmethod
    def of(
        predictor: Predictor,
        field: str,
        codes: Mapping[Any, Any] | None = None,
        keep: Collection[Any] = (),
        min_confidence: Any = 0.0,
        replace: Collection[Any] = (),
    ) -> "Delivery":
        """Check a command's options against its model.

        Args:
            codes: for the classes that are not to have the first value of their `label_map`.
            replace: codes that may change though the model never learned them, or `all`.
        """
        classes = predictor.classes
        if not (predictor.per_point and classes):
            raise ConfigError("field= is for a model that gives each point a class")
        finds_objects = isinstance(predictor.decoder, ObjectDecoder)
        if not field.strip() or field.lower() in _RESERVED + ("instance",) * finds_objects:
            raise ConfigError(f"field must be a name such as classification, got {field!r}")
        if not isinstance(min_confidence, int | float) or not 0 <= min_confidence <= 1:
            raise ConfigError(f"min_confidence must be from 0 to 1, got {min_confidence!r}")
        field = next((name for name in CODED_FIELDS if is_same_field(name, field)), field)
        label_map = getattr(predictor.data, "label_map", None) or {name: name for name in classes}
        values = [[value for value in label_map if label_map[value] == name] for name in classes]
        chosen = _chosen_codes(classes, values, codes or {})
        learned = [[int(value) for value in own if _is_code(value)] for own in values]
        # A class that gets a code from outside its own values is being moved to another scheme.
        own_codes = [own if n in own else [n] for n, own in zip(chosen, learned, strict=True)]
        label = getattr(predictor.data, "label", None)
        if label and not is_same_field(str(label), field):
            learned = []  # another field's values may mean something else here
        kept = _listed_codes("keep", keep)
        named = _listed_codes("replace", [code for code in replace if code != "all"])
        if both := set(kept) & set(named):
            raise ConfigError(f"the code {min(both)} is in both keep= and replace=")
        replaced = [code for own in (_UNCLASSIFIED, named, *learned, *own_codes) for code in own]
        may_change = None if "all" in replace else replaced
        return Delivery(field, classes, chosen, own_codes, may_change, kept, min_confidence)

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

    @property
    def meanings(self) -> dict[int, str]:
        """The class of each code that a class is given or keeps."""
        pairs = zip(self.classes, self.own_codes, strict=True)
        return {code: name for name, own in pairs for code in own} | dict(self.legends[self.field])

    def old_values(self, path: Path, cloud: Cloud) -> Array | None:
        """Give the field's values, or None if the cloud lacks it or has text there."""
        old = find_field(cloud, [self.field])
        if old is None and self.keep:
            raise missing_field(path, cloud, f"field {self.field!r}, which keep= is about")
        is_text = old is not None and old.dtype.kind in "USO"
        if is_text and (self.keep or self.min_confidence):
            raise broken(path, f"its {self.field} holds text, which cannot stay among codes")
        return None if is_text else old

    def new_values(self, old: Array | None, predicted: Mapping[str, Array], tally: Tally) -> Array:
        """Give each point's code, and count the changes.

        Args:
            predicted: has the fields `prediction`, which is -1 for none, and `confidence`.
        """
        labels = predicted["prediction"]
        is_changed = labels >= 0
        reasons = {} if old is None else self._reasons_to_stay(old, labels)
        reasons[_UNSURE] = predicted["confidence"] < self.min_confidence
        for words, applies in reasons.items():
            tally.reasons[words] += int((is_changed & applies).sum())
            is_changed &= ~applies
        codes = np.array(self.codes, np.min_scalar_type(max(self.codes)))
        # In a new field, a point without a class must not get the code of one.
        is_zero_taken = 0 in self.codes and self.field not in CODED_FIELDS
        blank = np.int8(-1) if is_zero_taken else np.uint8(0)
        new = np.where(is_changed, codes[labels], blank if old is None else old)
        tally.count_codes(old, new, is_changed)
        return new

    def leaves_unclassified(self, tally: Tally) -> bool:
        """Whether the options held back every prediction from a mostly unclassified scan."""
        blanks = (str(code) for code in _UNCLASSIFIED if code not in self.codes)
        unclassified = sum(map(tally.kept.__getitem__, blanks)) if tally.had else tally.points
        is_held_back = tally.reasons[_IN_KEEP] + tally.reasons[_UNSURE] > 0
        has_effect = tally.got.total() + tally.reasons[_AGREES] > 0
        return is_held_back and not has_effect and 2 * unclassified > tally.points

    def why_unchanged(self, tally: Tally) -> str:
        stayed = tally.reasons + tally.unlabelled
        remedy = next((_REMEDIES[why] for why, _ in stayed.most_common() if why in _REMEDIES), None)
        return (
            f"no {self.field} would change, so nothing is written: of {tally.points:,} points, "
            f"{listed(stayed) or 'none is predicted'}. {f'{remedy}, or add' if remedy else 'Add'} "
            "allow_unchanged=true to write it all the same"
        )

    def _reasons_to_stay(self, old: Array, labels: Array) -> dict[str, Array]:
        agrees = np.zeros(len(old), bool)
        for number, own in enumerate(self.own_codes):
            rows = np.flatnonzero(labels == number)
            agrees[rows] = np.isin(old[rows], own)
        reasons = {_AGREES: agrees, _IN_KEEP: np.isin(old, self.keep)}
        if self.replaced is not None:
            reasons[_UNLEARNED] = (old >= 0) & ~np.isin(old, self.replaced)
        return reasons


def _chosen_codes(
    classes: Sequence[str], values: Sequence[Sequence[str]], codes: Mapping[Any, Any]
) -> list[int]:
    """Give each class the code that the user chose, or else the first of its `values`."""
    given = {str(name): code for name, code in codes.items()}
    for name in given.keys() - set(classes):
        raise ConfigError(f"codes: {unknown('class', name, classes)}")
    chosen = []
    for name, own in zip(classes, values, strict=True):
        code = given.get(name, own[0] if own else name)
        if not _is_code(code):
            raise ConfigError(
                f"the class {name} needs a code from 0 to {_LARGEST_CODE}, got {code!r}; "
                f"give one as in codes={name}:1"
            )
        chosen.append(int(code))
    return chosen


def _listed_codes(key: str, values: Collection[Any]) -> list[int]:
    if wrong := [value for value in values if not _is_code(value)]:
        raise ConfigError(f"{key} lists codes, as in {key}=7,18; got {wrong[0]!r}")
    return list(map(int, values))


def _is_code(value: Any) -> bool:
    return str(value).isdecimal() and int(str(value)) <= _LARGEST_CODE
