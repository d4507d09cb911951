"""Which files make up one cloud, told by templates for their paths."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from sparselight.utils.spelling import unknown

from ..core.errors import DataError

NAMED_FIELDS = ("label", "category")  # placeholders whose text becomes a field of the points

_PLACEHOLDER = re.compile(r"\{(\w+)\}")


class PointFile(NamedTuple):
    path: Path
    named: dict[str, str]  # fields that its path gives to all its points, such as the label


class Members(NamedTuple):
    """The files of one cloud."""

    points: list[PointFile]
    fields: dict[str, Path]
    layout: "Layout | None" = None

    @property
    def paths(self) -> list[Path]:
        return [*(file.path for file in self.points), *self.fields.values()]


@dataclass(frozen=True)
class Layout:
    """Templates, each of which matches the end of a path, in either case.

    `{word}` stands for any text within one name, and `{number}` for one that starts with a digit.

    Attributes:
        points: the files with points. With `{scan}/` in front, that folder is one cloud.
        labels: where a label for each point may be.
        fields: more values for each point, in files that `{field}` names.
        only: where some files have this layout, the others are no data.
    """

    points: Sequence[str]
    labels: Sequence[str] = ()
    fields: Sequence[str] = ()
    only: bool = False

    def cloud_of(self, file: Path) -> Path | None:
        """Return the path, a folder or this file, of the cloud whose points the file holds."""
        for template in self.points:
            if _match(template, file):
                is_folder = template.startswith("{scan}/")
                return _above(file, template.count("/")) if is_folder else file
        return None

    def members(self, cloud: Path, is_folder: bool) -> Members | None:
        """Find the files of a cloud, or return None if it does not have this layout."""
        found: dict[Path, tuple[Path, dict[str, str]]] = {}
        for template in self.points:
            if template.startswith("{scan}/") == is_folder:
                files = _below(cloud, template.count("/")) if is_folder else [cloud]
                for file in files:
                    if (words := _match(template, file)) is not None:
                        found.setdefault(file, (_above(file, template.count("/") + 1), words))
        if not found:
            return None
        top, words = next(iter(found.values()))
        fields = dict(self._field_files(top, words, found))
        if self.fields and not (fields or self.only):  # a lone array is an ordinary file
            return None
        if labels := next(self._label_files(top, words), None):
            fields["label"] = labels
        elif self.labels and not (is_folder or self.only):  # a later layout may find labels
            return None
        points = [
            PointFile(file, {name: own[name] for name in NAMED_FIELDS if name in own})
            for file, (_, own) in sorted(found.items())
        ]
        return Members(points, fields, self)

    def _label_files(self, top: Path, words: Mapping[str, str]) -> Iterator[Path]:
        for template in self.labels:
            place = os.path.normpath(os.path.join(top, _filled(template, words)))
            stem, suffix = os.path.splitext(place)
            spellings = (stem + suffix, stem + suffix.upper())
            yield from (Path(spelled) for spelled in spellings if os.path.isfile(spelled))

    def _field_files(
        self, top: Path, words: Mapping[str, str], point_files: Mapping[Path, Any]
    ) -> Iterator[tuple[str, Path]]:
        for template in self.fields:
            folder, _, name = _filled(template, words).rpartition("/")
            for file in _below(top / folder, 1):
                if file not in point_files and (own := _match(name, file)):
                    yield own["field"], file


KITTI_LAYOUT = Layout(["{name}.bin"], labels=["{name}.label", "../labels/{name}.label"])
USUAL_LAYOUTS = (
    KITTI_LAYOUT,
    Layout(["points/{name}.pts"], labels=["points_label/{name}.seg"]),  # ShapeNet's parts
    Layout(["{scan}/Annotations/{label}_{number}.txt", "{scan}/Annotations/{label}.txt"]),  # S3DIS
    Layout(  # Pointcept
        [f"{{scan}}/{name}.npy" for name in ("coord", "coords", "xyz", "points")],
        fields=["{scan}/{field}.npy"],
    ),
    Layout(["{name}.{extension}"], labels=["{name}.labels"]),  # Semantic3D
)


def layouts_for(setting: Any, usual: Sequence[Layout] = USUAL_LAYOUTS) -> Sequence[Layout]:
    """Turn `data.layout` into the layouts to try, the user's first. False gives none."""
    if setting is None or setting is False:
        return usual if setting is None else ()
    if not isinstance(setting, Mapping) or not setting.get("points"):
        example = "{points: 'scans/{name}.ply', labels: 'truth/{name}.txt'}"
        raise DataError(f"data.layout needs templates, as in {example}; got {setting!r}")
    templates = {}
    for key, given in setting.items():
        if key not in ("points", "labels", "fields"):
            raise DataError(f"data.layout: {unknown('key', key, ('points', 'labels', 'fields'))}")
        templates[key] = list(map(str, given if isinstance(given, list | tuple) else [given]))
    _check(templates)
    own = Layout(
        templates["points"], templates.get("labels", ()), templates.get("fields", ()), True
    )
    return [own, *usual]


def members_of(cloud: Path, layouts: Sequence[Layout]) -> Members:
    """Find a cloud's files by the first layout that fits. If none does, a file stands alone."""
    is_folder = cloud.is_dir()
    for layout in layouts:
        if members := layout.members(cloud, is_folder):
            return members
    return Members([] if is_folder else [PointFile(cloud, {})], {})


def clouds_among(
    root: Path, files: Sequence[Path], layouts: Sequence[Layout]
) -> dict[Path, Members]:
    """Find the clouds under `root` that have one of these layouts, keyed by file or folder."""
    clouds: dict[Path, Members] = {}
    for layout in layouts:
        for file in files:
            cloud = layout.cloud_of(file)
            if cloud is None or cloud in clouds or not (cloud is file or _is_within(cloud, root)):
                continue
            if members := layout.members(cloud, is_folder=cloud is not file):
                clouds[cloud] = members
        if clouds and layout.only:
            break
    return clouds


def _is_within(path: Path, root: Path) -> bool:
    return path.is_relative_to(root) and ".." not in path.relative_to(root).parts


def _check(templates: Mapping[str, Sequence[str]]) -> None:
    known = set.intersection(*(set(_PLACEHOLDER.findall(t)) for t in templates["points"]))
    for key, listed in templates.items():
        for template in listed:
            used = set(_PLACEHOLDER.findall(template))
            if os.path.isabs(template) or "{scan}" in template.removeprefix("{scan}/"):
                cause = "must be a relative path, with any {scan}/ in front"
            elif key == "fields" and "{field}" not in template.rpartition("/")[2]:
                cause = "needs {field} in the file's name"
            elif key != "points" and (strangers := used - known - {"field"}):
                cause = f"has {{{min(strangers)}}}, which data.layout.points has not"
            else:
                continue
            raise DataError(f"data.layout.{key}: {template!r} {cause}")


@cache
def _pattern(template: str) -> re.Pattern[str]:
    pieces, seen = [], set()
    for index, piece in enumerate(_PLACEHOLDER.split(template)):
        if index % 2 == 0:
            pieces.append(re.escape(piece))
        elif piece in seen:
            pieces.append(f"(?P={piece})")
        else:
            pieces.append(f"(?P<{piece}>{'[0-9][^/]*' if piece == 'number' else '[^/]+'})")
            seen.add(piece)
    return re.compile("".join(pieces), re.IGNORECASE)


def _match(template: str, file: Path) -> dict[str, str] | None:
    """Match the end of a path against a template; return each placeholder's text, or None."""
    depth = template.count("/") + 1
    names = file.parts[-depth:]
    if len(names) < depth or ".." in names:
        names = Path(os.path.abspath(file)).parts[-depth:]
    found = _pattern(template).fullmatch("/".join(names))
    return found and found.groupdict()


def _filled(template: str, words: Mapping[str, str]) -> str:
    return _PLACEHOLDER.sub(lambda found: words.get(found[1], found[0]), template)


def _above(path: Path, levels: int) -> Path:
    if levels <= len(path.parents) and ".." not in path.parts[-levels:]:
        return path.parents[levels - 1]
    return Path(os.path.normpath(os.path.join(path, *[".."] * levels)))


def _below(folder: Path, levels: int) -> list[Path]:
    files = folder.glob("/".join("*" * levels))
    return sorted(file for file in files if not file.name.startswith(".") and file.is_file())
