"""Reading meshes, clouds, grids and stacks of them, each of which is one sample."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..core.errors import DataError
from ..core.samples import Array
from ..core.targets import Target, Values, as_classes
from ..formats.arrays import (
    ARRAY_SUFFIXES,
    cloud_of_arrays,
    is_stack_of_clouds,
    points_key,
    read_arrays,
)
from ..formats.cloud import Cloud
from ..formats.guards import broken
from ..formats.meshes.binvox import read_binvox_grid
from ..formats.meshes.sampling import sample_surface
from ..formats.path_templates import Layout
from ..formats.remarks import passed_over
from ..sources.cache import Parsed, Record
from ..sources.folder_structure import split_in, split_named
from ..sources.records import target_arrays
from ..sources.sample_table import LABEL_COLUMNS, SPLIT_COLUMNS, SampleTable
from ..splits.digests import digest_of_sample, with_texts_digested
from .cloud_finder import CloudFinder
from .cloud_reader import CloudReader, Group, facts_of
from .features import distinct_names, find_field, required_field

_LABEL_WORDS = {"y", "label", "labels", "target", "targets"}


class ShapeFinder(CloudFinder):
    """Also knows the files of labels and of metadata that lie at the top of `root`."""

    def __init__(
        self, suffixes: Sequence[str], layouts: Sequence[Layout], root: Path | None
    ) -> None:
        super().__init__(suffixes, layouts)
        self.root = root

    def companions(self, path: Path) -> list[Path]:
        """A stack in an `.npy` file has its labels beside it: `y_train.npy` for `x_train.npy`."""
        if path.suffix.lower() != ".npy" or path.parent != self.root or _names_labels(path.stem):
            return super().companions(path)
        siblings = (p for p in sorted(path.parent.iterdir()) if p.suffix.lower() == ".npy")
        return [
            p for p in siblings if _names_labels(p.stem) and split_in(p.stem) == split_in(path.stem)
        ]

    def is_metadata(self, path: Path) -> bool:
        # ModelNet describes its files in a table beside the class folders.
        is_table = re.fullmatch(r"(metadata.*\.txt|(metadata|modelnet).*\.csv)", path.name.lower())
        return super().is_metadata(path) or bool(is_table and path.parent == self.root)


@dataclass(frozen=True)
class ShapeReader(CloudReader):
    """Turns a file into a record for each of its shapes.

    Attributes:
        surface_points: how many points stand for a mesh.
        metres: the length of the unit that files which state theirs are converted to.
    """

    surface_points: int
    metres: float | None

    def parse(self, path: Path, table: SampleTable | None) -> Parsed:
        """Parse a file for training, with the labels, targets and splits in its fields."""
        records, facts = _joined(
            [
                self._parse_one(path, shape, self._supervision(path, shape.cloud, table))
                for shape in self.shapes_in(path)
            ]
        )
        digests = [self._digest(record.arrays, facts["texts"]) for record in records]
        return Parsed(records, facts | {"digests": digests})

    def parse_input(self, path: Path, shapes: Iterable["Shape"]) -> Parsed:
        """Parse shapes for prediction."""
        return _joined([self._parse_one(path, shape, _Supervision()) for shape in shapes])

    def shapes_in(self, path: Path) -> Iterator["Shape"]:
        if path.suffix.lower() == ".binvox" and not self.features:
            yield _grid(read_binvox_grid(path))
            return
        if path.suffix.lower() not in ARRAY_SUFFIXES or self.finder.members_of(path).layout:
            yield Shape(self._framed(path, self.cloud_at(path)))
            return
        arrays = read_arrays(path)
        if "" in arrays and arrays[""].ndim < 2 and _names_labels(path.stem):
            return
        for companion in self.finder.companions(path)[:1]:
            arrays["labels"] = read_arrays(companion)[""]
        if all(array.ndim < 3 for array in arrays.values()):
            yield Shape(cloud_of_arrays(path, arrays, self.columns))
        else:
            yield from self.shapes_of_stack(path, arrays)

    def shapes_of_stack(self, path: Path, arrays: dict[str, Array]) -> Iterator["Shape"]:
        names = next((arrays[key] for key in ("classes", "class_names") if key in arrays), None)
        fields = _point_fields(arrays)
        used = {"classes", "class_names", *fields}
        for key in (key for key, array in arrays.items() if array.ndim >= 3 and key not in fields):
            stack, split = _as_stack(path, arrays[key]), split_in(key)
            keys = [k for k in arrays if _names_labels(k) and split_in(k) == split]
            has_labels = keys and not self.targets.replace_classes
            labels = _label_names(path, arrays[keys[0]], len(stack), names) if has_labels else None
            used |= {key, *keys[:1]}
            for row, array in enumerate(stack):
                label = labels[row] if labels else None
                if array.ndim == 3:
                    yield _grid(array)._replace(label=label, split=split)
                    continue
                own = {name: values[row] for name, values in fields.items()}
                own = {"points": array, **own} if key == points_key(arrays) else {"": array}
                yield Shape(cloud_of_arrays(path, own, self.columns), (), label, split)
        for key in sorted(arrays.keys() - used):
            passed_over(path, 1, f"array(s) named {key}, of neither shapes nor labels,")

    def _parse_one(self, path: Path, shape: "Shape", supervision: "_Supervision") -> Parsed:
        cloud = shape.cloud
        raw, groups = self.groups_in(path, cloud)
        if cloud.faces is not None and (self.features or self.group):
            raise broken(
                path, "a mesh's surface has no fields; leave out data.features and data.group"
            )
        records = []
        for group in groups:
            points = cloud.points[group.rows]
            if cloud.faces is not None:
                points = sample_surface(cloud, self.surface_points)
            if not shape.frame:
                # Measured from its own corner, even a georeferenced shape fits float32.
                points = points - points.min(axis=0, initial=np.inf)
            arrays: dict[str, Array] = {"points": points.astype(np.float32)}
            arrays["frame"] = np.array(shape.frame, np.int64)
            arrays |= {"features": raw.matrix[group.rows]} if self.features else {}
            targets: dict[str, Target] = {
                name: Values(_common(path, name, column[:, 0], group, np.nan))
                for name, column in supervision.targets.items()
            }
            label, split = shape.label, shape.split
            if supervision.label is not None:
                label = _common(path, "label", supervision.label, group, "") or "-1"
            if supervision.split is not None:
                split = split_named(_common(path, "split", supervision.split, group, ""), path)
            records.append(Record(arrays | target_arrays(targets), label, split, group.key))
        return Parsed(records, facts_of(cloud, raw, groups))

    def _supervision(self, path: Path, cloud: Cloud, table: SampleTable | None) -> "_Supervision":
        label = split = None
        if table is None and self.label is not None:
            label = required_field(path, cloud, self.label)
        elif table is None and self.group and not self.targets.replace_classes:
            label = find_field(cloud, LABEL_COLUMNS)
        if self.group:
            split = find_field(cloud, SPLIT_COLUMNS)
        return _Supervision(
            _as_text(label), _as_text(split), self.target_fields(path, cloud, table)
        )

    def _framed(self, path: Path, cloud: Cloud) -> Cloud:
        """Put a whole cloud into its frame, in our unit if it states its own."""
        cloud, metres = self.frame_of(path, cloud).cloud(cloud), self.metres
        if cloud.metres is None or metres is None or set(cloud.metres) == {metres}:
            return cloud
        factors = np.divide(cloud.metres, metres)[: cloud.points.shape[1]]
        return replace(cloud, points=cloud.points * factors, metres=(metres, metres, metres))

    def _digest(self, arrays: dict[str, Array], texts: Mapping[str, Sequence[str]]) -> str:
        if texts:
            arrays = arrays | {
                "features": with_texts_digested(arrays["features"], self.features, texts)
            }
        return digest_of_sample(arrays)


class Shape(NamedTuple):
    cloud: Cloud
    frame: tuple[int, ...] = ()  # the size of the grid whose cells the points are
    label: str | None = None
    split: str | None = None


class _Supervision(NamedTuple):
    """The fields that give a sample its label, its split and its targets, at each of its points."""

    label: Array | None = None
    split: Array | None = None
    targets: Mapping[str, Array] = {}


def _grid(occupancies: Array) -> Shape:
    return Shape(Cloud(np.argwhere(occupancies >= 0.5).astype(np.float64)), occupancies.shape)


def _point_fields(arrays: dict[str, Array]) -> dict[str, Array]:
    """Find the arrays that have a row for each point of a stack of clouds named like `points`."""
    key = points_key(arrays)
    if key is None or not is_stack_of_clouds(arrays[key]):
        return {}
    return {
        name: values
        for name, values in arrays.items()
        if name != key and values.shape[:2] == arrays[key].shape[:2] and not split_in(name)
    }


def _as_text(values: Array | None) -> Array | None:
    if values is None:
        return None
    names, places = distinct_names(values)
    texts: Array = np.array(names, str)[places]
    return texts


def _common(path: Path, name: str, values: Array, group: Group, missing: Any) -> Any:
    """Give the one value that a sample's points have. Some of them may leave it out."""
    own = values[group.rows]
    distinct = np.unique(own[(own == own) & (own != missing)]).tolist()
    if len(distinct) > 1:
        which = "" if group.key is None else f" of sample {group.key}"
        raise broken(
            path,
            f"the {name}{which} is both {distinct[0]} and {distinct[1]}; "
            "for one at each point, use data=scans",
        )
    return distinct[0] if distinct else missing


def _joined(parts: Sequence[Parsed]) -> Parsed:
    """Join the parsed shapes of one file. Only a stack of numbers has several, so none has text."""
    facts = dict(parts[0].facts) if parts else {"texts": {}}
    facts["dropped"] = sum(part.facts["dropped"] for part in parts)
    if any(part.facts["texts"] != facts["texts"] for part in parts):
        raise DataError("data.categories cannot be read from a stack of arrays")
    return Parsed([record for part in parts for record in part.records], facts)


def _names_labels(name: str) -> bool:
    return bool(_LABEL_WORDS & set(re.split(r"[^a-z]+", name.lower())))


def _as_stack(path: Path, array: Array) -> Array:
    """`[samples, x, y, z]` of occupancies, or `[samples, points, columns]`."""
    if array.ndim == 5 and 1 in (array.shape[1], array.shape[4]):
        array = array.squeeze(1 if array.shape[1] == 1 else 4)
    if array.ndim > 4 or array.dtype.kind not in "biuf":
        raise broken(
            path, f"expected grids or clouds, got {array.dtype} of shape {list(array.shape)}"
        )
    is_clouds = is_stack_of_clouds(array)
    if not is_clouds and not np.isfinite(array).all():
        raise broken(path, "an occupancy grid holds values that are not finite")
    return array if array.ndim == 4 or is_clouds else array[None]


def _label_names(path: Path, labels: Array, samples: int, names: Array | None) -> list[str]:
    if labels.size != samples:
        raise broken(path, f"it has {samples:,} shapes, but labels of shape {list(labels.shape)}")
    if labels.dtype.kind in "US":
        return [str(label) for label in labels.ravel().astype(str)]
    try:
        numbers = as_classes(labels.ravel()).tolist()
    except DataError as error:
        raise broken(path, str(error)) from error
    return [str(n if names is None or n < 0 else names.astype(str)[n]) for n in numbers]
