"""What the datamodules that read a folder have in common."""

import hashlib
import json
from collections.abc import Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from tqdm import tqdm

from . import cache
from .cache import Entry, Parsed
from .errors import DataError, note
from .layout import SPLITS, Source, arrange, class_name, list_files, natural_key
from .module import PointDataModule, Splits, Subset, checked_fraction, stratified_draw
from .readers.guards import broken, reading
from .samples import Array


class FileDataModule(PointDataModule):
    """Parses each file once into a cache, and loads samples from there as batches need them.

    Args:
        path: a folder, or one file.
        train, val, test: patterns for the paths under it, such as `*_2024*`. Without them the
            splits come from the layout, and otherwise from a stratified draw.
        test_fraction: the share drawn for testing if the data names no splits.
        classes: the class names in order. By default, those found.
        cache_dir: by default `sparselight/data` in the user's cache folder.
    """

    suffixes: ClassVar[Sequence[str]] = ()

    def __init__(
        self,
        path: str | Path | None = None,
        *,
        train: str | Sequence[str] | None = None,
        val: str | Sequence[str] | None = None,
        test: str | Sequence[str] | None = None,
        test_fraction: float = 0.15,
        classes: Sequence[str] | None = None,
        cache_dir: str | Path | None = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self.path = None if path is None else Path(str(path)).expanduser()
        self.patterns = {"train": train, "val": val, "test": test}
        self.test_fraction = checked_fraction("test_fraction", test_fraction)
        self.given_classes = None if classes is None else [class_name(str(n)) for n in classes]
        self.cache_dir = Path(str(cache_dir)).expanduser() if cache_dir else cache.default_folder()

    def parse(self, path: Path) -> Parsed:
        raise NotImplementedError

    def make_sample(self, arrays: dict[str, Array], label: int) -> Any:
        raise NotImplementedError

    def parse_settings(self) -> Any:
        """Every setting that `parse` reads."""
        return None

    def companions(self, path: Path) -> list[Path]:
        """The other files that `parse` reads."""
        return []

    def accepts(self, path: Path) -> bool:
        return path.suffix.lower() in self.suffixes

    def samples_in(self, path: Path) -> list[Any]:
        """A file's samples, without labels, for prediction."""
        with reading(path):
            records, facts = self.parse(path)
        _report_dropped([(path, facts)])
        return [self.make_sample(record.arrays, -1) for record in records]

    def find_files(self, root: Path) -> list[Path]:
        return list_files(root, self.accepts)

    @cached_property
    def files(self) -> list[Path]:
        if self.path is None:
            raise DataError("data.path must name the folder that holds the data")
        return self.find_files(self.path)

    @cached_property
    def sources(self) -> list[Source]:
        return arrange(self.path or Path(), self.files, self.patterns)

    @cached_property
    def entries(self) -> list[tuple[Source, Entry]]:
        entries = []
        for source in tqdm(self.sources, "Reading", unit="file", delay=0.5, leave=False):
            with reading(source.path):
                files = [source.path, *self.companions(source.path)]
                settings = (type(self).__name__, self.parse_settings())
                entry = cache.cached(
                    self.cache_dir, files, settings, partial(self.parse, source.path)
                )
            entries.append((source, entry))
        _report_dropped([(source.path, entry.facts) for source, entry in entries])
        filled = [(source, entry) for source, entry in entries if entry.labels]
        if not filled:
            raise DataError(f"{self.path} holds no samples")
        for source, entry in filled:
            if entry.facts.get("form") != filled[0][1].facts.get("form"):
                first = f"{filled[0][0].path} has {filled[0][1].facts['form']}"
                raise broken(source.path, f"it has {entry.facts['form']}, but {first}")
        return filled

    @cached_property
    def fingerprint(self) -> str:
        """Tells, without reading them, whether these are the files that a model was trained on."""
        sources = [] if self.path is None else self.files
        listing = repr([(path.name, path.stat().st_size) for path in sources])
        return hashlib.sha256(listing.encode(errors="replace")).hexdigest()[:16]

    def content_digest(self) -> str:
        """Changes with the files' bytes, names or number, but not with where their folder is."""
        root = self.path or Path()
        listing = [
            (class_name(source.path.relative_to(root).as_posix()), entry.digest)
            for source, entry in self.entries
        ]
        return hashlib.sha256(json.dumps(listing).encode()).hexdigest()[:32]

    def load(self) -> Splits:
        names, splits = list[str](), list[str | None]()
        for source, entry in self.entries:
            if None in entry.labels and source.folder is None:
                raise broken(source.path, "it names no class; put it in a folder named after one")
            names += (class_name(name or source.folder or "") for name in entry.labels)
            splits += (source.split or split for split in entry.splits)
        classes = self.class_names(set(names))
        numbers = {name: number for number, name in enumerate(classes)} | {"-1": -1}
        labels = np.array([numbers[name] for name in names])
        samples = _CachedSamples(self, labels)
        train, val, test = (Subset(samples, rows) for rows in self.divide(labels, splits))
        return Splits(train, val, test, classes)

    def class_names(self, found: set[str]) -> list[str]:
        found = found - {"-1"}
        if self.given_classes is None:
            return sorted(found, key=natural_key)
        if strangers := sorted(found - set(self.given_classes)):
            known = ", ".join(self.given_classes)[:200]
            raise DataError(f"the data has the class {strangers[0]!r}, which is not among {known}")
        return self.given_classes

    def divide(self, labels: Array, splits: Sequence[str | None]) -> list[Array]:
        """The rows of each split. One that the data does not name is drawn from training."""
        named = np.array([split or "train" for split in splits])
        rows = {split: np.flatnonzero(named == split) for split in SPLITS}
        test_fraction = 0.0 if len(rows["val"]) else self.test_fraction
        for split, fraction in (("test", test_fraction), ("val", self.val_fraction)):
            if len(rows[split]) == 0:
                kept, drawn = stratified_draw(labels[rows["train"]], fraction, self.split_seed)
                rows["train"], rows[split] = rows["train"][kept], rows["train"][drawn]
        return list(rows.values())

    def __getstate__(self) -> dict[str, Any]:
        # Spawned loader workers get this object through its samples, and need no trainer.
        return {**vars(self), "trainer": None}


class _CachedSamples:
    def __init__(self, data: FileDataModule, labels: Array) -> None:
        self.data, self.labels = data, labels
        self.starts = np.cumsum([0, *(len(entry.labels) for _, entry in data.entries)])

    def __getitem__(self, row: int) -> Any:
        file = int(self.starts.searchsorted(row, "right")) - 1
        arrays = self.data.entries[file][1].arrays(row - self.starts[file])
        return self.data.make_sample(arrays, int(self.labels[row]))


def _report_dropped(files: Sequence[tuple[Path, dict[str, Any]]]) -> None:
    if dropped := [(path, facts["dropped"]) for path, facts in files if facts.get("dropped")]:
        total = sum(count for _, count in dropped)
        where = f"{len(dropped):,} file(s), such as {dropped[0][0]}"
        note(f"Dropped {total:,} non-finite point(s) from {where}")
