"""Meshes, point clouds and occupancy grids with a class each."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from sparselight.ops.geometry import whole_number

from .cache import Parsed, Record
from .encoders import Encoder, ShapeEncoder
from .errors import DataError
from .files import FileDataModule
from .layout import split_in
from .readers import clouds
from .readers.arrays import read_arrays
from .readers.cloud import Cloud
from .readers.guards import broken
from .readers.meshes import sample_surface
from .samples import Array, Sample, as_classes

_LABEL_WORDS = {"y", "label", "labels", "target", "targets"}


class Shapes(FileDataModule):
    """Class folders of meshes or clouds, or arrays of grids or clouds with an array of labels.

    Args:
        surface_points: how many points stand for a mesh.
        columns: the names of a plain table's columns.
    """

    suffixes = clouds.SUFFIXES

    def __init__(
        self,
        path: Any = None,
        *,
        encoder: Encoder | None = None,
        surface_points: int = 16_384,
        columns: Sequence[str] | None = None,
        **options: Any,
    ) -> None:
        super().__init__(path, encoder=encoder or ShapeEncoder(), **options)
        self.surface_points = whole_number("surface_points", surface_points)
        self.columns = columns

    def parse_settings(self) -> Any:
        return self.surface_points, self.columns

    def encoding_settings(self) -> dict[str, Any]:
        settings = {"surface_points": self.surface_points, "columns": self.columns}
        return super().encoding_settings() | settings

    def accepts(self, path: Path) -> bool:
        # ModelNet lists its files in tables beside the class folders.
        is_index = path.parent == self.path and path.name.lower().startswith(
            ("metadata", "modelnet")
        )
        return super().accepts(path) and not (is_index and path.suffix.lower() in (".csv", ".txt"))

    def companions(self, path: Path) -> list[Path]:
        """The labels of a stack in an `.npy` file: `y_train.npy` beside `x_train.npy`."""
        if path.suffix.lower() != ".npy" or path.parent != self.path or _names_labels(path.stem):
            return []
        siblings = (p for p in sorted(path.parent.iterdir()) if p.suffix.lower() == ".npy")
        return [
            p for p in siblings if _names_labels(p.stem) and split_in(p.stem) == split_in(path.stem)
        ]

    def parse(self, path: Path) -> Parsed:
        if path.suffix.lower() in (".npy", ".npz"):
            arrays = read_arrays(path)
            if "" in arrays and arrays[""].ndim < 2 and _names_labels(path.stem):
                return Parsed([], {})
            for companion in self.companions(path)[:1]:
                arrays["labels"] = read_arrays(companion)[""]
            shapes = list(self._shapes_in(path, arrays))
        else:
            shapes = [Record(self._of_cloud(clouds.read_cloud(path, self.columns)))]
        dropped = sum(int(shape.arrays.pop("dropped")) for shape in shapes)
        dims = {shape.arrays["points"].shape[1] for shape in shapes}
        return Parsed(shapes, {"dropped": dropped, "form": f"{max(dims, default=3)} axes"})

    def make_sample(self, arrays: dict[str, Array], label: int) -> Sample:
        return Sample(arrays["points"], label, frame=tuple(arrays["frame"].tolist()) or None)

    def _shapes_in(self, path: Path, arrays: dict[str, Array]) -> Iterator[Record]:
        stacks = {key: array for key, array in arrays.items() if array.ndim >= 3}
        if not stacks:
            yield Record(self._of_cloud(clouds.cloud_of_arrays(path, arrays, self.columns)))
        names = next((arrays[key] for key in ("classes", "class_names") if key in arrays), None)
        for key, stack in stacks.items():
            stack = _as_stack(path, stack)
            keys = [k for k in arrays if _names_labels(k) and split_in(k) == split_in(key)]
            labels = _label_names(path, arrays[keys[0]], len(stack), names) if keys else None
            for row, array in enumerate(stack):
                if array.ndim == 3:
                    shape = _shape(np.argwhere(array >= 0.5), array.shape)
                else:
                    shape = self._of_cloud(clouds.cloud_of_arrays(path, {"": array}, self.columns))
                yield Record(shape, labels[row] if labels else None, split_in(key))

    def _of_cloud(self, cloud: Cloud) -> dict[str, Array]:
        finite = np.isfinite(cloud.points).all(axis=1)
        points = (
            cloud.points[finite]
            if cloud.faces is None
            else sample_surface(cloud, self.surface_points)
        )
        # Measured from its own corner, even a georeferenced shape fits float32.
        return _shape(points - points.min(axis=0, initial=np.inf), (), int((~finite).sum()))


def _shape(points: Array, frame: tuple[int, ...], dropped: int = 0) -> dict[str, Array]:
    arrays: dict[str, Array] = {
        "points": points.astype(np.float32),
        "frame": np.array(frame, np.int64),
    }
    return arrays | {"dropped": np.array(dropped)}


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
    is_clouds = array.ndim == 3 and array.shape[2] <= 9 and not np.isin(array, (0, 1, 255)).all()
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
