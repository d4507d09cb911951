"""Splits that the user names, on top of those that the data has."""

from collections.abc import Sequence


def overlay(base: Sequence[str | None], named: Sequence[str | None]) -> list[str | None]:
    """Give each sample's split, where a split in `named` replaces only that of its name in `base`.

    A sample that `base` holds out stays there even if a pattern for another split matches it too,
    unless that pattern matches nothing else.

    >>> overlay(["train", "val", "test", "test"], ["val", None, "val", None])
    ['val', None, 'test', 'test']
    """
    replaced = set(named)
    kept = [None if split in replaced else split for split in base]
    has_own = {own for own, split in zip(named, kept, strict=True) if split in (None, "train")}
    return [
        split if own is None or (split in ("val", "test") and own in has_own) else own
        for own, split in zip(named, kept, strict=True)
    ]
