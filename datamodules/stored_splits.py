"""The record of a stored model's splits, which is drawn again for a model that has none."""

import copy
import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from .kinds.files import FileData
from .sources.folder_structure import SPLITS, listed_patterns
from .sources.splitter import Splitter
from .sources.target_columns import TargetColumns
from .splits.record import SplitRecord
from .splits.version_1 import as_drawn_then

DRAWN_BY = ("val_fraction", "test_fraction", "split_seed", "folds", "fold")


def is_without_record(encoding: Mapping[str, Any] | None) -> bool:
    """Whether a model was trained on files before models recorded their samples."""
    return "fingerprint" in ((encoding or {}).get("split") or {}) and "samples" not in (
        encoding or {}
    )


def recorded_splits(
    data: FileData, encoding: Mapping[str, Any] | None, classes: Sequence[str] | None
) -> SplitRecord | None:
    """Give a model's record. None if it has none and `data`, not yet loaded, is not its own."""
    if encoding and encoding.get("samples"):
        return SplitRecord.from_plain(encoding["samples"])
    own = divided_as_then(data, encoding, classes)
    return own.splitter.record if own else None


def divided_as_then(
    data: FileData, encoding: Mapping[str, Any] | None, classes: Sequence[str] | None
) -> FileData | None:
    """Load a copy of `data` as a model without a record did. None if these are not its files."""
    saved = (encoding or {}).get("split") or {}
    if not is_without_record(encoding) or saved["fingerprint"] != data.folder.fingerprint:
        return None
    then = copy.copy(data)
    vars(then).update({key: saved.get(key) for key in DRAWN_BY})
    then.patterns = {split: saved.get(split) for split in SPLITS}
    then.published_splits = dict(saved.get("published_splits") or {})
    if not data.labels_points:  # the draw kept these classes in proportion, in their order
        settings = (encoding or {})["settings"]
        then.label = settings.get("label")
        then.targets = TargetColumns.given(settings.get("targets"), None)
        then.given_classes = list(classes) if classes else None
    then.splitter = Splitter(as_drawn_then)
    with _without_notes():
        if any(then.patterns.values()):
            _name_by_patterns_alone(then)
        then.splits  # noqa: B018 (this divides them)
    return then


def named_splits(encoding: Mapping[str, Any] | None) -> dict[str, list[str]]:
    """The published splits of a model's data, and the patterns of a model without a record."""
    saved = (encoding or {}).get("split") or {}
    patterns = {split: listed_patterns(saved[split]) for split in SPLITS if saved.get(split)}
    return dict(saved.get("published_splits") or {}) | patterns


def _name_by_patterns_alone(data: FileData) -> None:
    """Name splits as a model without a record did: any pattern replaced all other sources."""
    sources = [source._replace(split=source.named) for source in data.folder.arranged()]
    data.folder.sources = [
        source for source in sources if source.split or not data.patterns["train"]
    ]
    data.index.items = [
        item._replace(split=item.source.split or item.entry.splits[item.row])
        for item in data.index.joined_with_table()
    ]


@contextmanager
def _without_notes() -> Iterator[None]:
    """Hide the notes of a copy, since the data itself will make them."""

    def drop(record: logging.LogRecord) -> bool:
        return False

    logger = logging.getLogger("sparselight.data")
    logger.addFilter(drop)
    try:
        yield
    finally:
        logger.removeFilter(drop)
