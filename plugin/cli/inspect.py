"""usage: sparselight inspect PATH [KEY=VALUE ...]

Says what a folder or a file holds, before any training: its files and splits, its fields, its
classes, how dense it is, any field that numbers objects, what is passed over, and a command that
would train on it. If the data has labels but cannot train, it ends with an error that says why.

  picture=FILE.png save a picture of some samples
  overwrite=true   replace that picture if it exists
  data=NAME        read it as this data config does, such as s3dis. By default the files decide
  data.KEY=VALUE   a data setting, such as data.columns=[x,y,z,label]
  files=N          take the fields' ranges from so many files; 50 by default
  imports=MODULE   import this first, to register your own parts
  --config-dir DIR your project, with your own data configs
"""

import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from sparselight.datamodules import DataError, FileData
from sparselight.datamodules.encoding import restore_data
from sparselight.datamodules.formats.remarks import Remark, collecting, report
from sparselight.datamodules.reading.labels import is_label_name
from sparselight.datamodules.scans import ScanData
from sparselight.datamodules.scans.mix import MixData
from sparselight.datamodules.sources.folder_structure import SPLITS

from ..overview import sections
from ..overview.advice import classifying_command, objects_command, training_command
from ..overview.fields import FieldRange, add_ranges, read_unlabelled
from ..overview.guess import guess_data
from ..overview.objects import ObjectFields
from ..overview.picture import (
    Panel,
    draw_objects,
    draw_samples,
    panel_of,
    title_of,
    unlabelled_panel,
)
from ..overview.samples import count_split, density_of, items_of, spread, whole_samples
from ..utils.errors import ConfigError, checking
from ..utils.figures import stacked
from ..utils.files import check_output, write_bytes
from ..utils.project import FOLDER_FLAGS, import_user_code
from .arguments import Arguments
from .model_data import data_source

_KEYS = ("path", "data", "picture", "overwrite", "files", "imports")
_USUAL_FILES = 50
_SCANS_PICTURED = 4
_SAMPLES_PICTURED = 16


def run(words: Sequence[str]) -> int:
    arguments = Arguments(_with_path_key(words), _KEYS)
    root = Path(arguments.data.pop("path", None) or arguments.path("path")).expanduser()
    picture = arguments.path("picture") if "picture" in arguments.values else None
    overwrite = arguments.flag("overwrite")
    _check_places(root, picture, overwrite)
    imports = arguments.listed("imports")
    import_user_code(imports, arguments.project)
    with _notes_held_back() as notes:
        name, settings = arguments.text("data"), dict(arguments.data)
        if name is None:
            with checking("data"):
                name, needed = guess_data(root, settings)
            settings |= needed
            notes.clear()
        data = _make_data(name, root, settings, arguments.project)
        print(f"{sections.printable(str(root))}, read as data={name}")
        print(sections.files_line(data.folder.files))
        most = arguments.count("files") or _USUAL_FILES
        remarks, panels, fields, objects = _print_fields(data, root, most)
        numbered = data.targets.instance or next(iter(objects), None)
        classes, refusal = list[str](), None
        try:
            with checking("data"):
                data.splits  # noqa: B018 (this parses every file)
            panels, classes, remarks = _print_samples(data, root), data.classes, []
            if not data.targets.columns:
                data.check_classes()
        except DataError as error:
            if not panels:
                raise
            report(remarks)
            refusal = f"It cannot train yet: {sections.printable(str(error))}"
        else:
            command = training_command(data, name, settings, imports, arguments.project)
    print("\nWhat was passed over or assumed:", *(notes or ["Nothing."]), sep="\n  ")
    if numbered and not (refusal and data.targets.instance):
        own = settings | {"instance": numbered}
        finding = objects_command(data, name, own, imports, arguments.project)
        print(f"\nTo find each object:\n  {finding}")
    if refusal is None and not data.targets.instance:
        print(f"\nTo train:\n  {command}")
    if refusal and isinstance(data, ScanData) and "classification" in fields and len(classes) < 2:
        print(f"\nTo classify airborne lidar without training:\n  {classifying_command(root)}")
    if picture:
        drawn = [draw_samples(panels, classes, data)]
        if numbered and isinstance(data, ScanData):
            files = spread(data.folder.files, _SCANS_PICTURED)
            drawn.append(draw_objects(data, root, files, numbered))
        write_bytes(picture, stacked(drawn), overwrite=overwrite)
        print(f"\nWrote {picture}")
    if refusal and numbered and not (data.label or data.targets.columns):
        print(f"\nAs for classes: {refusal[0].lower()}{refusal[1:]}")
    elif refusal:
        if classes or data.label or data.targets.columns or any(map(is_label_name, fields)):
            raise DataError(refusal)
        print(f"\n{refusal}")  # data without labels is a fine input for `predict`
    return 0


def _with_path_key(words: Sequence[str]) -> list[str]:
    """The first word that is neither a key nor an option is the path."""
    words = list(words)
    for place, word in enumerate(words):
        is_value = place > 0 and words[place - 1] in FOLDER_FLAGS
        if not is_value and (os.path.exists(word) or not ("=" in word or word.startswith("-"))):
            return [*words[:place], f"path={word}", *words[place + 1 :]]
    return words


def _check_places(root: Path, picture: Path | None, overwrite: bool) -> None:
    if not root.exists():
        raise DataError(f"{root} does not exist")
    if picture and picture.suffix.lower() != ".png":
        raise ConfigError(f"picture: expected a .png file, got {picture}")
    if picture and picture.exists() and picture.resolve().is_relative_to(root.resolve()):
        raise ConfigError(f"picture: writing {picture} would replace a file among the data")
    if picture:
        check_output(picture, overwrite)


@contextmanager
def _notes_held_back() -> Iterator[dict[str, None]]:
    """The data's notes, each once, for a section of their own."""
    notes: dict[str, None] = {}

    def hold(record: logging.LogRecord) -> bool:
        notes[sections.printable(record.getMessage())] = None
        return False

    logger = logging.getLogger("sparselight.data")
    logger.addFilter(hold)
    try:
        yield notes
    finally:
        logger.removeFilter(hold)


def _make_data(name: str, root: Path, settings: Mapping[str, Any], project: str | None) -> FileData:
    kind, config, overrides = data_source(name, project, dict(settings), has_model=False)
    if isinstance(kind, type) and not issubclass(kind, FileData):
        raise ConfigError(f"data={name} reads no folder, so there is nothing to inspect")
    if isinstance(kind, type) and issubclass(kind, MixData):
        raise ConfigError(f"data={name} is a mix; inspect the folder of each source by itself")
    with checking("data"):
        config = {**(config or {}), "path": root}
        data: FileData = restore_data(None, kind, config, overrides)
    return data


def _print_fields(
    data: FileData, root: Path, most: int
) -> tuple[list[tuple[Path, list[Remark]]], list[Panel], list[str], Mapping[str, int]]:
    """Give the readers' remarks, a few panels, the fields' names, and those that number objects.

    This needs no labels.
    """
    objects = ObjectFields()
    ranges: dict[str, FieldRange] = {}
    remarks, panels, files = [], [], spread(data.folder.files, most)
    pictured = spread(files, _SCANS_PICTURED)
    for file in files:
        with suppress(DataError), collecting() as own:  # loading will name a broken file
            cloud, sample = read_unlabelled(data, file)
            if cloud is not None:
                add_ranges(ranges, cloud)
                if isinstance(data, ScanData):
                    objects.add(cloud)
            remarks.append((file, own))
            if file in pictured and sample is not None:
                panels.append(unlabelled_panel(data, root, file, cloud, sample))
    if ranges:
        print(f"\n{sections.field_table(ranges, len(remarks), len(data.folder.files))}")
    for name, count in (found := objects.found()).items():
        print(f"The field {sections.printable(name)} seems to number objects: {count:,} of them.")
    return remarks, panels, list(ranges), found


def _print_samples(data: FileData, root: Path) -> list[Panel]:
    """Gives some of them for a picture."""
    splits = dict(zip(SPLITS, map(whole_samples, data.splits[:3]), strict=True))
    counts = {split: count_split(data, samples) for split, samples in splits.items()}
    print(f"\n{sections.split_table(counts, root)}")
    counts = {split: own for split, own in counts.items() if own.samples}
    if data.classes:
        unit = "points" if data.labels_points else "samples"
        print(f"\n{sections.class_table(counts, data.classes, unit)}")
    if any(own.targets for own in counts.values()):
        print(f"\n{sections.target_table(counts)}")

    first = splits[next(iter(counts))]
    rows = spread(range(len(first)), _SCANS_PICTURED if data.labels_points else _SAMPLES_PICTURED)
    samples, items = [first[row] for row in rows], items_of(data, first)
    if density := density_of(data.batch_maker(), samples):
        size = getattr(data.encoder, "voxel_size", None)
        grid = "On the grid" if size is None else f"In voxels of {size}"
        print(f"\n{sections.density_lines(density, grid)}")
    if not items:
        return [panel_of(data, "", sample) for sample in samples]
    pairs = zip((items[row] for row in rows), samples, strict=True)
    return [panel_of(data, title_of(root, item), sample, item) for item, sample in pairs]
