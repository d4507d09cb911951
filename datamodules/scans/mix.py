"""Several sets of scans in one run, each with its own labels, splits and weight."""

import hashlib
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from sparselight.ops.common.geometry import whole_number
from sparselight.utils.containers import with_plain_arguments
from sparselight.utils.signatures import checked_arguments

from ..core.errors import DataError, noting_for
from ..core.registries import KINDS, register_data
from ..core.targets import Sources
from ..encoders.grid import VoxelEncoder, is_auto
from ..reading.labels import class_of_value, classes_meant_by, split_class_name
from ..reading.scales import Facts
from ..sources.folder_structure import natural_key
from ..sources.items import ListedSample, ids_of
from ..splits.splitting import Splits
from . import choices
from .classes import ScanClasses
from .data import ScanData, as_plain_scans
from .mixed_samples import MixedScans
from .sampler import ScanSamples
from .scan import Scan

# These decide the network's input, its outputs or the batches, so no source has its own.
_SHARED = (
    *("encoder", "transforms", "features", "feature_mean", "feature_std", "categories"),
    *("any_sensor", "units", "colour_max", "classes", "tile_points", "tile_margin"),
    *("batch_size", "max_sites", "votes", "num_workers"),
)


@register_data("mix")
class MixData(ScanData):
    """Trains on several sets of scans at once, and scores each of them.

    The settings of `Scans` that decide the network's input and the batches hold for all sources.
    Any other one, such as `label_map` or `val_fraction`, is the default for a source that is given
    as settings. The model is an ordinary one for scans.

    Args:
        path: a folder from which the sources' relative paths count.
        sources: by name, the settings of `Scans`, such as `{"path": "town", "weight": 2}`. A `type`
            among them names another kind of scans, such as `simulated`. Or a new `Scans`, which
            the mix takes over.
        crops_per_epoch: of all sources together, which share them by their weights. With `auto`,
            as many as they would have by themselves, but for 30 to 500 steps.
    """

    @with_plain_arguments
    def __init__(
        self,
        path: str | Path | None = None,
        *,
        sources: Mapping[str, Any] | None = None,
        crops_per_epoch: int | str = "auto",
        **options: Any,
    ) -> None:
        super().__init__(**options)
        if not isinstance(sources, Mapping) or not any(sources.values()):
            raise DataError(
                "data.sources names each set of scans, as in "
                f"'+data.sources={{town:{{path:town}},hills:{{path:hills}}}}'; got {sources!r}"
            )
        is_found = is_auto(crops_per_epoch)
        self._crops = None if is_found else whole_number("crops_per_epoch", crops_per_epoch)
        root = Path(str(path or "")).expanduser()
        self.sources = {
            _checked_name(name): _source(f"data.sources.{name}", given, root, options)
            for name, given in sources.items()
            if given is not None
        }
        if not any(source.weight for source in self.sources.values()):
            raise DataError("every source has the weight 0, so there is nothing to train on")
        if len({(own.has_classes, repr(own.targets)) for own in self.sources.values()}) > 1:
            raise DataError("the sources must all have classes or none, and the same targets")
        unmapped = [name for name, source in self.sources.items() if not source.label_map]
        if 0 < len(unmapped) < len(self.sources):
            raise DataError(f"data.sources.{unmapped[0]} needs a label_map, as the others have")
        first = next(iter(self.sources.values()))
        self.has_classes, self.targets = first.has_classes, first.targets
        if not self.label_map:
            self.given_label_map = _common_label_map(list(self.sources.values()))
            self.label_map = self.given_label_map and class_of_value(self.given_label_map)

    @property
    def has_files(self) -> bool:
        return True

    @cached_property
    def features(self) -> list[str]:
        if not self._finds_features:
            return self._given_features
        found = []
        for name, source in self.sources.items():
            with _in_source(name):
                source._finds_features = True
                found.append(source.features)
        return [name for name in found[0] if all(name in names for names in found)]

    @cached_property
    def _joined(self) -> dict[str, ScanData]:
        """The sources, parsed with the shared settings, and in one unit."""
        for name, source in self.sources.items():  # before the long work on any of them
            with _in_source(name):
                source.require_path()
        facts: list[Facts] = []
        setting = None  # where to state the unit of the first source that has none
        for name, source in self.sources.items():
            source._read_as(self)
            with _in_source(name):
                facts += [own for _, own in source.index.facts]
            if not all(own["metres"] for own in facts):
                setting = setting or f"+data.sources.{name}.file_units"
        self.scales = self.scales.completed(facts, setting)
        classes = self.given_classes or _classes_of(list(self.sources.values()), self.label_map)
        for name, source in self.sources.items():
            source.scales, source.given_classes = self.scales, classes
            with _in_source(name):
                source._rows  # noqa: B018 (this divides its scans)
        self._refuse_leaks()
        return self.sources

    def _refuse_leaks(self) -> None:
        """Refuse a scan that two sources have, unless it is in the same split in both."""
        seen: dict[Any, tuple[str, Any]] = {}
        for name, source in self.sources.items():
            division, items = source.splitter.division, source.index.items
            assert division is not None
            for row, id in enumerate(ids_of(items, source.folder.directory)):
                place = division.splits[row], division.strips.get(row)
                for key in (id.content, (id.file, id.row)) if place[0] else ():
                    other, its_place = seen.setdefault(key, (name, place))
                    if other != name and its_place != place:
                        raise DataError(
                            f"the sources {other} and {name} both have {items[row].source.path}, "
                            "in different splits. Leave it out of one with its `exclude`"
                        )

    @property
    def _trained(self) -> dict[str, ScanData]:
        """The sources that training draws from."""
        return {n: own for n, own in self._joined.items() if own.weight and own._training_items}

    def _training_scans(self) -> Iterator[Scan]:
        return (scan for source in self._trained.values() for scan in source._training_scans())

    @cached_property
    def resolved(self) -> choices.Resolved:
        """An `auto` voxel is the median of those that the sources would choose by themselves."""
        encoder, found = self._given.encoder, dict[str, Any]()
        if self._finds_features:
            found["features"] = self.features
        if isinstance(encoder, VoxelEncoder) and is_auto(encoder.voxel_size):
            if not self._trained:
                raise DataError("there are no training samples")
            sizes = []
            for source in self._trained.values():
                source._given = source._given._replace(encoder=encoder)
                sizes.append(choices.voxel_size_of(source._resolve().encoder))
            middle = np.median(np.array(sizes), axis=0).tolist()
            found["encoder.voxel_size"] = list(map(choices.rounded, middle))
            encoder = replace(encoder, voxel_size=found["encoder.voxel_size"])
        for source in self._joined.values():
            source._given = source._given._replace(encoder=encoder)
        if not self._trained:  # a model is being scored on scans that are all new to it
            return choices.Resolved(encoder, choices.Crops(None, np.array([0])), found)
        wanted = sum(source.resolved.crops.counts.sum() for source in self._trained.values())
        crops = choices.crops_in_an_epoch(np.array([wanted]), self.batch_size)
        if self._crops is None:
            found["crops_per_epoch"] = int(crops[0])
        total = np.array([self._crops or crops[0]])
        return choices.Resolved(encoder, choices.Crops(None, total), found)

    def load(self) -> Splits:
        self.encoder, sources = self.resolved.encoder, self._joined
        has_sets = any(source._classes.several_of_value for source in sources.values())
        train, val, test = (list[ScanSamples]() for _ in range(3))
        for number, (name, source) in enumerate(sources.items()):
            source.coding = self.coding
            # A starting model may have put the classes into its own order since.
            source.given_classes = self.given_classes or source.given_classes
            with _in_source(name):
                loaded: Any = source.load()
            place, width = Sources(number, names=list(sources)), len(loaded.classes) * has_sets
            maker = replace(loaded.train.maker, set_width=width, source=place)
            for parts, samples in zip((train, val, test), loaded[:3], strict=True):
                parts.append(replace(samples, maker=maker))
        weights = [source.weight for source in sources.values()]
        drawn = MixedScans.drawn(train, weights, int(self.resolved.crops.counts[0]))
        return Splits(drawn, MixedScans(val), MixedScans(test), loaded.classes)

    def _found_classes(self, split: str) -> set[str]:
        parts = zip(self._joined.values(), getattr(self.splits, split).parts, strict=True)
        used = ((own._classes, part) for own, part in parts if own.weight or split != "train")
        return set().union(*(classes.in_samples(part, self.classes) for classes, part in used))

    def _advice_on_one_class(self, name: str) -> str:
        return "check each source's label_map against the labels that `sparselight inspect` counts"

    # What a run and a model record.

    def content_digest(self) -> str | None:
        digests = [(name, source.content_digest()) for name, source in self._joined.items()]
        return hashlib.sha256(repr(digests).encode()).hexdigest()[:32]

    def named_splits(self) -> list[str | None]:
        return [split for source in self._joined.values() for split in source.named_splits()]

    def split_listing(self) -> list[ListedSample]:
        """A file's name starts with that of its source."""
        return [
            row._replace(file=f"{name}/{row.file}")
            for name, source in self.sources.items()
            for row in source.split_listing()
        ]

    def encoding(self) -> dict[str, Any]:
        return as_plain_scans(super().encoding())


def _checked_name(name: Any) -> str:
    if not re.fullmatch(r"[\w-]+", str(name)):
        raise DataError(f"a source's name has letters, digits, - and _, got {name!r}")
    return str(name)


def _source(where: str, given: Any, root: Path, defaults: Mapping[str, Any]) -> ScanData:
    """Make a source from its settings. One that is made already stays as it is."""
    if isinstance(given, Mapping):
        own = dict(given)
        if shared := [key for key in _SHARED if key in own]:
            raise DataError(f"{where}.{shared[0]} is the same for all: set data.{shared[0]}")
        if own.get("path") is not None:
            own["path"] = root / Path(str(own["path"])).expanduser()
        kind = KINDS.get(own.pop("type", "scans"))
        if issubclass(kind, ScanData):
            own = checked_arguments(where, kind, own)
            with _in_source(where.rpartition(".")[2]):
                given = kind(**{key: defaults[key] for key in defaults if key not in _SHARED} | own)
    if not isinstance(given, ScanData) or isinstance(given, MixData):
        raise DataError(f"{where} must be scans, such as {{path: FOLDER}}; got {given!r}")
    if "index" in vars(given):
        raise DataError(f"{where} has read its files already, with its own features; make it anew")
    if given.path is None:
        raise DataError(f"{where}.path must name the folder that holds its scans")
    return given


@contextmanager
def _in_source(name: str) -> Iterator[None]:
    """Start each note and error with the source's name."""
    try:
        with noting_for(name):
            yield
    except DataError as error:
        raise DataError(f"in the source {name}: {error}") from error


def _classes_of(sources: Sequence[ScanData], label_map: Mapping[str, str] | None) -> list[str]:
    """List the classes that the maps name, without the names that stand for several of them."""
    names = list((label_map or {}).values())
    for source in sources:
        if source.label_map:
            names += source.label_map.values()
        else:
            names += sorted(ScanClasses(source.index.facts, None, None).names, key=natural_key)
    names = list(dict.fromkeys(names))
    plain = [name for name in names if split_class_name(name) == (False, [name])]
    classes = [name for name in names if classes_meant_by(name, plain) == [name]]
    for name in (name for name in classes if name not in plain):
        if not set(split_class_name(name)[1]) <= set(plain):
            raise DataError(
                f"{name!r} stands for no class among {', '.join(plain)}. If it is one by itself, "
                "list all classes in data.classes"
            )
    return classes


def _common_label_map(sources: Sequence[ScanData]) -> dict[str, list[str]] | None:
    """Join the sources' maps, which give a delivery its codes. None if they contradict."""
    if not all(source.label_map for source in sources) or len({s.label for s in sources}) > 1:
        return None
    classes, class_of = _classes_of(sources, None), dict[str, str]()
    for source in sources:
        for value, name in (source.label_map or {}).items():
            if name in classes and class_of.setdefault(value, name) != name:
                return None
    return {name: [value for value in class_of if class_of[value] == name] for name in classes}
