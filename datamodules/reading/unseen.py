"""Categories that training never saw. What has one gets no prediction and no score.

A feature of text has a channel for each category. The network has learnt nothing about any other
category, so its output there would be a guess that looks like a result.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from ..core.errors import DataError, note
from ..core.samples import Array, Sample
from ..core.targets import Classes, Target, typed
from .features import RawFeatures, value_name

Texts = Mapping[str, Collection[str]]  # for each feature that is text
S = TypeVar("S", bound=Sample)

_NO_ROWS = np.zeros(0, np.int64)


def checked_texts(seen: Any) -> dict[str, list[str]] | None:
    """The setting `seen_categories`, with every value as text."""
    if seen is None:
        return None
    if not isinstance(seen, Mapping) or not all(np.ndim(texts) == 1 for texts in seen.values()):
        raise DataError(f"data.seen_categories lists texts, as in {{element: [C, H]}}; got {seen}")
    return {str(name): list(map(value_name, texts)) for name, texts in seen.items()}


def unseen_texts(texts: Texts, seen: Texts) -> list[str]:
    """`feature=text` for each of the `texts` that is not among those `seen` in training."""
    return [
        f"{name}={text or '(empty)'}"
        for name, found in texts.items()
        for text in found
        if text not in seen.get(name, found)
    ]


def unseen_rows(raw: RawFeatures, features: Sequence[str], seen: Texts) -> Array:
    """The rows of the points that have a category which is not among those `seen` in training."""
    is_unseen = np.zeros(len(raw.matrix), bool)
    for name, texts in raw.texts.items():
        codes = [code for code, text in enumerate(texts) if text not in seen.get(name, texts)]
        is_unseen |= np.isin(raw.matrix[:, features.index(name)], codes)
    return np.flatnonzero(is_unseen)


def without_unseen_targets(sample: S) -> S:
    """The sample with missing values for the targets that depend on an unseen category."""
    rows = _unseen_in(sample)
    if len(rows) == 0:
        return sample

    def blanked(target: Target) -> Target:
        whole = replace(target, values=target.as_rows())
        values = whole.blanked(rows if target.per_point else 0).values
        return replace(target, values=values if target.per_point else values[0])

    label = blanked(Classes(sample.label, per_point=np.ndim(sample.label) > 0)).values
    targets = {name: blanked(target) for name, target in typed(sample.targets).items()}
    return replace(sample, label=label, targets=targets or None)


def unseen_outputs(samples: Sequence[Any], per_point: bool) -> Array:
    """Which rows of the samples' outputs, one after the other, depend on an unseen category."""
    parts = [_unseen_in(sample) for sample in samples]
    if not any(map(len, parts)):
        return _NO_ROWS
    if not per_point:
        return np.flatnonzero([len(rows) for rows in parts])
    starts = np.cumsum([0, *(len(sample.points) for sample in samples[:-1])])
    return np.concatenate([rows + start for rows, start in zip(parts, starts, strict=True)])


def report_unseen_samples(where: object, samples: Sequence[Any], texts: Sequence[str]) -> None:
    """Say how many of the samples have one of these unseen `texts`."""
    count = sum(len(_unseen_in(samples[row])) > 0 for row in range(len(samples))) if texts else 0
    if count:
        report_unseen(where, f"{count:,} of {len(samples):,} sample(s)", texts)


def report_unseen(where: object, amount: str, texts: Sequence[str]) -> None:
    note(
        f"{where}: {amount} get no prediction and no score, since they have a category that "
        f"training never saw: {', '.join(dict.fromkeys(texts))[:200]}"
    )


def _unseen_in(sample: Any) -> Array:
    rows = getattr(sample, "unseen", None)
    return _NO_ROWS if rows is None else rows
