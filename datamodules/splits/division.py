"""The rules that give each sample its split: afresh, or after what a model has seen."""

from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..core.errors import DataError, note
from ..core.samples import Array
from .draws import Pool
from .groups import join_groups
from .record import SPLITS, SampleId, SplitRecord, Strip

FEWEST_SCANS_TO_HOLD_OUT = 10  # with fewer, a strip of each one validates


class Draws(NamedTuple):
    """The settings of the splits that the data does not name."""

    val_fraction: float
    test_fraction: float
    seed: int
    folds: int | None
    fold: int | None


@dataclass(frozen=True)
class Candidates:
    """The samples to divide. Each sequence has an entry for each sample.

    Attributes:
        ids: their digests.
        named: the split that the data or the user names, or None.
        labels: classes, which a draw keeps in proportion.
        keys: samples with the same key belong together, as those of one writer do.
        name_of: words for the sample in a row.
        asked: the splits that the user has named by patterns.
        contents: the classes in each sample, if it has one at each point.
        strips_of: chooses the strips that validate in the scans of these rows. None if none may.
        unlabelled: the rows of scans without any label, which are left out.
    """

    ids: Sequence[SampleId]
    named: Sequence[str | None]
    labels: Array
    keys: Sequence[Hashable | None]
    name_of: Callable[[int], str]
    asked: Collection[str] = ()
    contents: Sequence[Collection[Hashable]] | None = None
    strips_of: Callable[[list[int]], dict[int, Strip]] | None = None
    unlabelled: Collection[int] = ()

    @cached_property
    def groups(self) -> Array:
        return join_groups([id.content for id in self.ids], self.keys)


@dataclass(frozen=True)
class Division:
    """Each sample's split, or None if it is left out; and by their rows, the scans' strips."""

    splits: list[str | None]
    strips: dict[int, Strip] = field(default_factory=dict)

    def rows_of(self, split: str) -> Array:
        return np.flatnonzero([own == split for own in self.splits])

    def record(self, ids: Sequence[SampleId]) -> SplitRecord:
        samples = [(id, split) for id, split in zip(ids, self.splits, strict=True) if split]
        return SplitRecord(samples, {ids[row].content: strip for row, strip in self.strips.items()})


Rule = Callable[[Candidates, Draws], Division]


def afresh(samples: Candidates, draws: Draws) -> Division:
    """Keep the splits that are named, and draw the others from the training samples."""
    division = Division(_without_copies(samples))
    splits = division.splits
    for row in samples.unlabelled:
        splits[row] = None

    def pool() -> Pool:
        return Pool(division.rows_of("train"), samples.labels, samples.groups, samples.contents)

    def hold_out(split: str, fraction: float) -> None:
        source = pool()
        for row in source.draw(fraction, draws.seed):
            splits[row] = split
        if split not in splits and source.has_groups and round(fraction * len(source.rows)):
            note(
                f"No {split} split is drawn, since the training samples are copies or belong "
                f"together. Name one with data.{split}, or see data.together"
            )

    if "val" not in samples.named and "test" not in samples.named:
        hold_out("test", draws.test_fraction)
    if draws.folds is not None and draws.fold is not None:
        splits[:] = ["train" if split == "val" else split for split in splits]
        for row in pool().fold(draws.folds, draws.fold, draws.seed):
            splits[row] = "val"
    elif "val" not in splits and draws.val_fraction:
        training = division.rows_of("train").tolist()
        if samples.strips_of and _are_few_and_apart(samples, training):
            return Division(splits, samples.strips_of(training))
        hold_out("val", draws.val_fraction)
    return division


def for_training(
    record: SplitRecord, samples: Candidates, draws: Draws, is_same_run: bool = False
) -> Division:
    """Keep the samples that a model knows in its splits, and divide only the new ones afresh.

    A split that the data names, or whose fraction is 0, replaces the model's. What the model has
    trained on is never held out.
    """
    known = record.recognise(samples.ids)
    strips = _recorded_strips(record, known)
    recorded = [entry and entry[1] for entry in known]
    if is_same_run and all(known):
        return Division(recorded, strips)
    fresh = afresh(samples, draws)
    if not any(known):
        return fresh

    held_out = {"val": draws.val_fraction, "test": draws.test_fraction}
    kept = {"train"} | {s for s, share in held_out.items() if share and s not in samples.named}
    if draws.folds is not None:
        kept.discard("val")
    splits = list(fresh.splits)
    for row, split in enumerate(_with_their_groups(recorded, samples)):
        is_open = fresh.splits[row] is not None and samples.named[row] not in held_out
        if recorded[row] == "train" or (is_open and split in kept):
            splits[row] = split
    if not any(
        split == "train" and own in ("train", None)
        for own, split in zip(recorded, splits, strict=True)
    ):
        note("The model has only been scored on these samples, so they are divided afresh")
        return fresh
    if draws.folds is not None and any(recorded[row] == "train" for row in fresh.rows_of("val")):
        raise DataError(
            f"the model has trained on samples of fold {draws.fold}, which therefore cannot "
            "validate it; leave out data.folds, or start from a model of other data"
        )
    _tell_of_trained(samples, recorded, splits)
    if held := sum(own == split for own, split in zip(recorded, splits, strict=True) if own):
        note(f"The model's own splits hold for {held:,} sample(s) that it knows")
    new = {row: strip for row, strip in fresh.strips.items() if recorded[row] != "train"}
    strips = new | strips if "val" in kept else {}
    return Division(splits, {row: own for row, own in strips.items() if splits[row] == "train"})


def for_scoring(record: SplitRecord, samples: Candidates, draws: Draws) -> Division:
    """Keep a model's splits and those that are named, and draw none.

    If that gives neither a test split nor a named validation split, all that is new to the model
    is the test.
    """
    known = record.recognise(samples.ids)
    recorded = [entry and entry[1] for entry in known]
    named_splits = set(samples.named) - {"train"}
    splits: list[str | None] = []
    for own, named in zip(recorded, samples.named, strict=True):
        if own != "train" and named in ("val", "test"):
            splits.append(named)
        else:
            splits.append(own if own and own not in named_splits else "train")
    _tell_of_trained(samples, recorded, splits)
    if "test" not in splits and "val" not in named_splits:
        splits = [split if own else "test" for own, split in zip(recorded, splits, strict=True)]
    return Division(splits, {} if "val" in named_splits else _recorded_strips(record, known))


def _without_copies(samples: Candidates) -> list[str | None]:
    """The named splits, with copies kept in only one of them.

    That is the last, so a published test stays whole, unless training would lose a whole class.
    """
    splits = [named or "train" for named in samples.named]
    contents, labels = [id.content for id in samples.ids], samples.labels.tolist()
    held_out = {
        content for content, split in zip(contents, splits, strict=True) if split != "train"
    }
    training = [row for row, split in enumerate(splits) if split == "train"]
    safe = {labels[row] for row in training if contents[row] not in held_out}
    by_split = sorted(range(len(splits)), key=lambda row: SPLITS.index(splits[row]))
    needed = [row for row in training if labels[row] not in safe]
    keeper = {contents[row]: row for row in [*by_split, *needed]}
    copies = [row for row, split in enumerate(splits) if splits[keeper[contents[row]]] != split]
    if copies:
        pair = map(samples.name_of, (copies[0], keeper[contents[copies[0]]]))
        note(
            f"Left out {len(copies):,} sample(s) of which another split has a copy: "
            + " equals ".join(pair)
        )
    left_out = set(copies)
    return [None if row in left_out else split for row, split in enumerate(splits)]


def _are_few_and_apart(samples: Candidates, rows: list[int]) -> bool:
    """Whether strips must validate, and can: another frame of its sequence would show a strip."""
    if len(rows) >= FEWEST_SCANS_TO_HOLD_OUT:
        return False
    return len(set(samples.groups[rows].tolist())) == len({samples.ids[r].content for r in rows})


def _recorded_strips(
    record: SplitRecord, known: Sequence[tuple[SampleId, str] | None]
) -> dict[int, Strip]:
    found = {row: record.strips.get(entry[0].content) for row, entry in enumerate(known) if entry}
    return {row: strip for row, strip in found.items() if strip}


def _with_their_groups(recorded: Sequence[str | None], samples: Candidates) -> list[str | None]:
    """The recorded splits, where a new sample has that of the known ones of its group."""
    groups = samples.groups.tolist()
    of_group = {
        group: split
        for split in reversed(SPLITS)
        for group, own in zip(groups, recorded, strict=True)
        if own == split
    }
    return [own or of_group.get(group) for group, own in zip(groups, recorded, strict=True)]


def _tell_of_trained(
    samples: Candidates, recorded: Sequence[str | None], splits: Sequence[str | None]
) -> None:
    """Count what is named as held out but was trained on. The user's own split must keep some."""
    for split in ("val", "test"):
        pairs = enumerate(zip(samples.named, recorded, strict=True))
        if not (rows := [row for row, pair in pairs if pair == (split, "train")]):
            continue
        which = f"{len(rows):,} sample(s), such as {samples.name_of(rows[0])}"
        if split in samples.asked and split not in splits:
            raise DataError(
                f"the model has trained on all that data.{split} names: {which}. Name others, or "
                f"leave out data.{split} for the model's own splits"
            )
        note(f"Left out of the {split} split, since the model has trained on them: {which}")
