"""Points on their way from a data set to the grid."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .affine import Affine
from .errors import DataError
from .targets import IGNORED, LABEL, Classes, Target, as_classes, join_targets, typed

Array = NDArray[Any]


@dataclass(frozen=True)
class Sample:
    """One drawing, shape or scan.

    Attributes:
        points: `[n, D]` positions in the data's own units.
        label: the sample's class, or `[n]` classes, one for each point. -1 is ignored.
        features: `[n, C]` values that go with the points.
        strokes: `[n]` stroke numbers; the pen joins consecutive points that have the same one.
        frame: if the points are whole cells of a grid, its size; they then keep their places in it.
        targets: more to learn, by name: any `Target`, or plain numbers for `Values` of the whole
            sample.

    >>> from sparselight.datamodules import Values
    >>> points = np.array([[0.0, 0.0, 0.0], [0.0, 0.0, 1.1]])
    >>> sample = Sample(points, targets={"gap": 7.5, "charge": Values([0.2, -0.2], per_point=True)})
    """

    points: Array
    label: int | Array = -1
    features: Array | None = None
    strokes: Array | None = None
    frame: Sequence[int] | None = None
    targets: Mapping[str, Any] | None = None


class Channel(NamedTuple):
    """One column of standardised features."""

    name: str  # of the field that it comes from
    blank: float  # its value for a sensor that lacks the field
    normal_axis: int | None = None  # if it is a component of the surface's normal
    mean: float = 0.0
    std: float = 1.0


@dataclass(frozen=True)
class CodedSample(Sample):
    """A sample whose features are standardised already, and must not be so again.

    Attributes:
        channels: what each column of `features` is.
        origin: `[D]`, where the grid starts. The tiles of a scan share one.
        rows: `[n]`, each point's row in its file, or -1 if it is only there as a neighbour.
        unseen: the numbers of the points that have a category which training never saw.
        unmerged: where the first points really are, if `points` has their sites' means.
    """

    channels: Sequence[Channel] = ()
    origin: Array | None = None
    rows: Array | None = None
    unseen: Array | None = None
    unmerged: Array | None = None


def true_positions(sample: Sample) -> Array:
    """Give where a sample's points are, also if a dense tile has moved them to their sites."""
    unmerged = getattr(sample, "unmerged", None)
    return np.asarray(sample.points if unmerged is None else unmerged, np.float64)


def targets_of(item: Any) -> dict[str, Target]:
    """The targets of a `Sample` or an `(inputs, label)` pair, with the label among them."""
    if isinstance(item, Sample):
        label, named = item.label, typed(item.targets)
    elif isinstance(item, tuple | list) and len(item) == 2:
        label, named = (IGNORED, typed(item[1])) if isinstance(item[1], Mapping) else (item[1], {})
    else:
        raise DataError(f"expected a Sample or an (inputs, label) pair, got {type(item).__name__}")
    return {LABEL: Classes(label, per_point=np.ndim(label) > 0)} | named


def with_targets(item: Any, more: Mapping[str, Target]) -> Any:
    """A `Sample` or an `(inputs, label)` pair that has these targets too."""
    if isinstance(item, Sample):
        return replace(item, targets={**(item.targets or {}), **more})
    return item[0], {**targets_of(item), **more}


@dataclass(frozen=True)
class Points:
    """A whole batch in flat arrays, so that a transform is a few array operations.

    Attributes:
        positions: `[P, D]`, float64.
        sample: `[P]`, each point's sample, in rising order.
        count: the number of samples, empty ones included.
        features: `[P, C]`, float32; `C` may be 0.
        strokes: `[P]` stroke numbers.
        frames: `[count, D]`, each sample's frame, or zeros.
        targets: by name, each with `[count, ...]` or `[P, ...]` values. The label is `label`.
        scales: `[count, D]`, the voxels in a unit of the data, once the points are placed.
        matrices: `[count, D, D]`, all that placing and transforms have multiplied a sample by.
        channels: for features that come from a scan's fields, each column's `name`, and its
            `blank` value for a sensor that lacks the field.
        origins: for the samples that are tiles of a larger scan, by their number, the `[D]` place
            that is to be their centre.

    >>> points = Points.of([Sample(np.zeros((2, 3))), Sample(np.ones((1, 3)))])
    >>> points.sample, points.moved(points.positions * 2).bounds()[1][:, 0]
    (array([0, 0, 1]), array([0., 2.]))
    """

    positions: Array
    sample: Array
    count: int
    features: Array
    strokes: Array
    frames: Array
    targets: Mapping[str, Target]
    scales: Array
    matrices: Array
    channels: Sequence[Channel] = ()
    origins: Mapping[int, Array] = field(default_factory=dict)

    @staticmethod
    def of(samples: Sequence[Sample]) -> "Points":
        """Join samples.

        Args:
            samples: with equally many axes and features, and the same targets.
        """
        lengths = [len(sample.points) for sample in samples]

        def joined(name: str, dtype: type | None, axes: int) -> Array | None:
            parts = [getattr(sample, name) for sample in samples]
            if all(part is None for part in parts):
                return None
            shapes = [np.shape(part) for part in parts]
            for shape, length in zip(shapes, lengths, strict=True):
                if len(shape) != axes or shape != (length, *shapes[0][1:]):
                    raise DataError(
                        f"a sample's {name} must have {axes} axes, a row for each of its {length} "
                        f"points, and the other samples' width; got shape {list(shape)}"
                    )
            return np.concatenate(parts, dtype=dtype, casting="unsafe")

        positions = joined("points", np.float64, 2)
        if positions is None or not np.isfinite(positions).all():
            raise DataError("a sample's points must be finite")
        features, strokes = joined("features", np.float32, 2), joined("strokes", np.int64, 1)
        per_point = np.ndim(samples[0].label) > 0
        labels = joined("label", None, 1) if per_point else [sample.label for sample in samples]
        named = join_targets([typed(sample.targets) for sample in samples], lengths)
        count, dim = len(samples), positions.shape[1]
        origins = [getattr(sample, "origin", None) for sample in samples]
        return Points(
            positions,
            np.repeat(np.arange(count), lengths),
            count,
            np.zeros((len(positions), 0), np.float32) if features is None else features,
            np.zeros(len(positions), np.int64) if strokes is None else strokes,
            np.array([sample.frame or [0] * dim for sample in samples]),
            {LABEL: Classes(as_classes(labels), per_point)} | named,
            np.ones((count, dim)),
            np.tile(np.eye(dim), (count, 1, 1)),
            getattr(samples[0], "channels", ()),
            {number: origin for number, origin in enumerate(origins) if origin is not None},
        )

    @property
    def dim(self) -> int:
        """The number of axes."""
        return int(self.positions.shape[1])

    @property
    def labels(self) -> Array | None:
        """`[P]` classes, or None if the samples have one class each."""
        return self.targets[LABEL].values if self.targets[LABEL].per_point else None

    def transformed(self, matrices: Array | None = None, shifts: Array | None = None) -> "Points":
        """Multiply each sample by a matrix and shift it. `Vectors` and normals follow.

        Args:
            matrices: `[count, D, D]`. By default the identity.
            shifts: `[count, D]`, added after the product. By default none.
        """
        matrices = self.identities() if matrices is None else np.asarray(matrices, np.float64)
        shifts = np.zeros((self.count, self.dim)) if shifts is None else shifts
        affine = Affine(matrices, shifts, self.sample)
        followed = self._with_targets_after(affine)
        positions, features = affine.positions(self.positions), self._turned_normals(affine)
        return replace(followed, positions=positions, features=features)

    def placed(self, positions: Array, scales: Array) -> "Points":
        """The points in voxels, for an encoder's `place`. `Vectors` are scaled too.

        Args:
            positions: `[P, D]`: each sample's present ones times its `scales`, plus any shift.
            scales: the voxels in a unit of the data, in a shape that broadcasts to `[count, D]`.
        """
        scales = np.broadcast_to(scales, (self.count, self.dim))
        shifts, firsts = np.zeros((self.count, self.dim)), self._first_rows()
        filled = self.sample[firsts]
        shifts[filled] = positions[firsts] - self.positions[firsts] * scales[filled]
        affine = Affine(self.identities() * scales[:, None], shifts, self.sample)
        followed = self._with_targets_after(affine)
        return replace(followed, positions=positions, scales=self.scales * scales)

    def moved(self, positions: Array) -> "Points":
        """The same points elsewhere, as after noise. Targets and features stay as they are.

        Args:
            positions: `[P, D]`.
        """
        return replace(self, positions=positions)

    def identities(self) -> Array:
        """`[count, D, D]` new identity matrices, to fill in for `transformed`."""
        return np.tile(np.eye(self.dim), (self.count, 1, 1))

    def select(self, rows: Array) -> "Points":
        """Some of the points, with their features and targets.

        Args:
            rows: a `[P]` mask, or a list of rows that keeps the samples in order.
        """
        rows = np.arange(len(self.sample))[rows]  # `take` is several times as fast as a mask
        return replace(
            self,
            positions=self.positions.take(rows, axis=0),
            sample=self.sample[rows],
            features=self.features.take(rows, axis=0),
            strokes=self.strokes[rows],
            targets={name: target.select(rows) for name, target in self.targets.items()},
        )

    def each_point(self, values: Array) -> Array:
        """`[P, ...]`: for each point, its sample's row.

        Args:
            values: `[count, ...]`.
        """
        return values.take(self.sample, axis=0)

    def slices(self) -> list[slice]:
        """The rows of each sample."""
        edges = np.searchsorted(self.sample, np.arange(self.count + 1)).tolist()
        return list(map(slice, edges[:-1], edges[1:]))

    def bounds(self) -> tuple[Array, Array]:
        """Each sample's least and greatest position, `[count, D]`; zeros if it is empty."""
        low, high = np.zeros((2, self.count, self.dim))
        starts = self._first_rows()
        if len(starts):
            low[self.sample[starts]] = np.minimum.reduceat(self.positions, starts)
            high[self.sample[starts]] = np.maximum.reduceat(self.positions, starts)
        return low, high

    def _first_rows(self) -> Array:
        """The first row of each sample that has points."""
        edges = np.searchsorted(self.sample, np.arange(self.count + 1))
        rows: Array = edges[:-1][np.diff(edges) > 0]
        return rows

    def _with_targets_after(self, affine: Affine) -> "Points":
        """Take the targets and the record of `matrices` through a map of the points."""
        of_samples = affine._replace(sample=np.arange(self.count))
        targets = {
            name: target.transformed(affine if target.per_point else of_samples)
            for name, target in self.targets.items()
        }
        return replace(self, targets=targets, matrices=affine.matrices @ self.matrices)

    def _turned_normals(self, affine: Affine) -> Array:
        """The features, with normals that are at right angles to the mapped surface again."""
        axes = {channel.normal_axis: column for column, channel in enumerate(self.channels)}
        columns = {axis: axes[axis] for axis in range(self.dim) if axis in axes}
        if len(columns) < 2:  # one component does not tell a direction
            return self.features
        normals, features = np.zeros(self.positions.shape), self.features.copy()
        for axis, column in columns.items():
            channel = self.channels[column]
            normals[:, axis] = features[:, column] * channel.std + channel.mean
        # Normals stay in the data's own proportions, also where voxels are no cubes.
        in_units = affine.matrices * self.scales[:, None] / self.scales[:, :, None]
        turned = affine._replace(matrices=np.linalg.pinv(in_units).swapaxes(1, 2)).vectors(normals)
        before, after = (np.linalg.norm(both, axis=1) for both in (normals, turned))
        turned *= np.divide(before, after, out=np.zeros_like(after), where=after > 0)[:, None]
        for axis, column in columns.items():
            channel = self.channels[column]
            features[:, column] = (turned[:, axis] - channel.mean) / channel.std
        return features


def concatenate(batches: Sequence[Points]) -> Points:
    """One batch of the samples of several."""

    def joined(name: str) -> Array:
        return np.concatenate([getattr(points, name) for points in batches])

    starts = np.cumsum([0, *(points.count for points in batches)])
    return Points(
        joined("positions"),
        np.concatenate([p.sample + start for p, start in zip(batches, starts, strict=False)]),
        int(starts[-1]),
        joined("features"),
        joined("strokes"),
        joined("frames"),
        {
            name: target.joined([points.targets[name].values for points in batches])
            for name, target in batches[0].targets.items()
        },
        joined("scales"),
        joined("matrices"),
        batches[0].channels,
    )
