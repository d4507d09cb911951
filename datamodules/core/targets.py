"""What a network is trained to give, for a sample or for each point."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, ClassVar, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .affine import Affine
from .errors import DataError

T = TypeVar("T", bound="Target")

LABEL = "label"  # the name under which a sample's `label` is among its targets
CLASS_SETS = "class sets"  # and of its `ClassSets`
SOURCE = "source in the mix"  # and of its `Sources`
IGNORED = -1


@dataclass(frozen=True)
class Target:
    """The base of the types of target. A subclass defines `missing`, `as_rows` and `known`.

    A target looks after itself on its way to a batch. Override `transformed` if it moves with the
    points, and `joined` if the samples of a batch affect each other.

    Attributes:
        values: in a `Sample`, its one value or a value for each point. In a batch, a tensor with
            a row for each sample, or for each point of all the samples.
        per_point: whether there is a value for each point. Those follow their points through the
            transforms.
    """

    values: Any
    per_point: bool = False

    missing: ClassVar[float]

    def as_rows(self) -> NDArray[Any]:
        """One sample's values, checked: `[1, ...]`, or `[points, ...]`."""
        raise NotImplementedError

    def known(self) -> Any:
        """In the shape of `values`, whether each is there to learn from."""
        raise NotImplementedError

    def select(self: T, rows: Any) -> T:
        """The target of some of the points.

        Args:
            rows: a mask or a list of the points. A target of whole samples stays as it is.
        """
        return replace(self, values=self.values[rows]) if self.per_point else self

    def blanked(self: T, rows: Any) -> T:
        """The target with `missing` in some rows.

        Args:
            rows: a mask, a list or a slice of the rows of `values`.
        """
        values = self.values.clone() if isinstance(self.values, Tensor) else self.values.copy()
        values[rows] = self.missing
        return replace(self, values=values)

    def transformed(self: T, affine: Affine) -> T:
        """The target after its points were placed on the grid, turned, scaled or shifted.

        Args:
            affine: does the same to `positions` or `vectors` that have a row for each of ours.
        """
        return self

    def joined(self: T, parts: Sequence[NDArray[Any]]) -> T:
        """The target of a batch.

        Args:
            parts: the rows of each of its samples, of which this is the first.
        """
        return replace(self, values=np.concatenate(parts))

    def to_arrays(self) -> dict[str, NDArray[Any]]:
        """What the cache keeps of one sample's target. Its other fields must be plain values."""
        others = {entry.name: getattr(self, entry.name) for entry in fields(self)}
        values = np.asarray(others.pop("values"))
        try:
            described = json.dumps([values.shape, others]).encode()
        except TypeError as error:
            raise DataError(f"{type(self).__name__} needs its own to_arrays: {error}") from error
        if values.dtype.kind not in "biuf":
            raise DataError(f"the cache keeps targets of numbers, got {values.dtype} values")
        return {"values": values.ravel(), "fields": np.frombuffer(described, np.uint8)}

    @classmethod
    def from_arrays(cls: type[T], arrays: Mapping[str, NDArray[Any]]) -> T:
        """The inverse of `to_arrays`.

        Args:
            arrays: from the cache.
        """
        shape, others = json.loads(arrays["fields"].tobytes())
        return cls(arrays["values"].reshape(shape), **others)

    def to(self: T, device: torch.device | str) -> T:
        """As a tensor. Its type stays, so half-precision training does not round it.

        A copy from pinned memory to a CUDA device does not block.

        Args:
            device: where to put it.
        """
        return replace(self, values=_moved(torch.as_tensor(self.values), device))

    def pin_memory(self: T) -> T:
        """As a tensor in pinned memory. A DataLoader that pins calls this."""
        return replace(self, values=torch.as_tensor(self.values).contiguous().pin_memory())


@dataclass(frozen=True)
class Classes(Target):
    """The number of a class, or -1 for none. In a batch, `[rows]` of int64.

    >>> Classes([2, -1, 0], per_point=True).as_rows()
    array([ 2, -1,  0])
    """

    missing = IGNORED

    def as_rows(self) -> NDArray[Any]:
        classes = as_classes(self.values)
        if classes.ndim != self.per_point:
            wanted = "a class for each point" if self.per_point else "one class"
            raise DataError(f"expected {wanted}, got shape {list(classes.shape)}")
        return classes.reshape(-1)

    def known(self) -> Any:
        return self.values != IGNORED


@dataclass(frozen=True)
class ClassSets(Target):
    """For points whose label stands for several classes, `[points, classes]` marks of those.

    Such a point has the `label` -1, and any other point has no marks.
    """

    per_point: bool = True

    missing = False

    def as_rows(self) -> NDArray[Any]:
        return np.asarray(self.values, bool)

    def known(self) -> Any:
        return self.values


@dataclass(frozen=True)
class Sources(Classes):
    """Which of a mix's sources a sample comes from, as its place among their `names`."""

    names: Sequence[str] = ()


@dataclass(frozen=True)
class Values(Target):
    """A real number or a list of them; NaN for one that is missing. In a batch, `[rows, width]`.

    They stay as they are when the points move. Those that must not are `Vectors`.

    >>> Values(7.5).as_rows()
    array([[7.5]])
    >>> Values([0.1, float("nan")], per_point=True).as_rows().shape
    (2, 1)
    """

    missing = np.nan

    def as_rows(self) -> NDArray[Any]:
        try:
            values = np.asarray(self.values, np.float64)
        except (ValueError, TypeError) as error:
            raise DataError(f"a real-valued target must hold numbers: {error}") from error
        rows = values if self.per_point else values[None]
        if rows.ndim not in (1, 2):
            wanted = "[points] or [points, width]" if self.per_point else "a number or a vector"
            raise DataError(f"expected {wanted} as a target, got shape {list(values.shape)}")
        rows = rows[:, None] if rows.ndim == 1 else rows
        return np.where(np.isfinite(rows), rows, np.nan)

    def known(self) -> Any:
        return self.values == self.values

    def to_arrays(self) -> dict[str, NDArray[Any]]:
        # As floats, also if the values were given as whole numbers or with None among them.
        return Target.to_arrays(replace(self, values=np.asarray(self.values, np.float64)))


@dataclass(frozen=True)
class Vectors(Values):
    """Arrows that turn, flip and scale with the points, such as the offset to an object's centre.

    A sample gives them in the units of its points: `[D]`, or `[points, D]` for one at each point.
    A batch has them in voxels. A vector with a NaN is missing as a whole.

    Attributes:
        from_grid: in a batch, `[votes, samples, D, D]` matrices that take vectors back into the
            data's own axes and units. `values` belong to the first vote.

    >>> from sparselight.datamodules import Points, Sample
    >>> points = Points.of([Sample(np.zeros((1, 2)), targets={"wind": Vectors([3.0, 1.0])})])
    >>> points.transformed(np.array([[[0, -2], [2, 0]]])).targets["wind"].values
    array([[-2.,  6.]])
    """

    per_point: Any = None
    from_grid: Tensor | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if self.per_point is None:
            object.__setattr__(self, "per_point", np.ndim(self.values) > 1)

    def as_rows(self) -> NDArray[Any]:
        rows = super().as_rows()
        return np.where(np.isnan(rows).any(axis=1, keepdims=True), np.nan, rows)

    def transformed(self, affine: Affine) -> "Vectors":
        if self.values.shape[1] != affine.dim:
            raise DataError(
                f"Vectors need a number for each of the points' {affine.dim} axes, got "
                f"{self.values.shape[1]}"
            )
        return replace(self, values=affine.vectors(self.values))

    def to(self, device: torch.device | str) -> "Vectors":
        matrices = None if self.from_grid is None else _moved(self.from_grid, device)
        return replace(super().to(device), from_grid=matrices)

    def pin_memory(self) -> "Vectors":
        matrices = None if self.from_grid is None else self.from_grid.pin_memory()
        return replace(super().pin_memory(), from_grid=matrices)


@dataclass(frozen=True)
class Instances(Target):
    """The number of each point's object: 0 for none, and negative or NaN for a point not labelled.

    In a batch they are `[points]` of int64. Its objects are numbered anew from 1, so that two
    samples never share a number, and points that are not labelled have -1.

    >>> first, second = np.array([7, 0, 7, 9]), np.array([7, -1])
    >>> Instances(first).joined([first, second]).values
    array([ 1,  0,  1,  2,  3, -1])
    """

    per_point: bool = True

    missing = IGNORED

    def as_rows(self) -> NDArray[Any]:
        numbers = np.asarray(self.values)
        if numbers.ndim != 1 or not self.per_point or numbers.dtype.kind not in "biuf":
            got = f"{numbers.dtype} of shape {list(numbers.shape)}"
            raise DataError(f"Instances need a whole number for each point, got {got}")
        if numbers.dtype.kind == "f":
            numbers = np.where(np.isfinite(numbers), numbers, IGNORED)
            if len(wrong := numbers[numbers != np.floor(numbers)]):
                raise DataError(f"the number of an object must be whole, got {wrong[0]:g}")
        rows: NDArray[Any] = np.maximum(numbers.astype(np.int64), IGNORED)
        return rows

    def known(self) -> Any:
        return self.values >= 0

    def joined(self, parts: Sequence[NDArray[Any]]) -> "Instances":
        renumbered, taken = [], 0
        for part in parts:
            objects = np.unique(part[part > 0])
            renumbered.append(np.where(part > 0, taken + 1 + objects.searchsorted(part), part))
            taken += len(objects)
        return super().joined(renumbered)


def _moved(values: Tensor, device: torch.device | str) -> Tensor:
    kind = torch.device(device).type
    if kind == "mps" and values.dtype == torch.float64:
        values = values.float()
    return values.to(device, non_blocking=kind == "cuda")


def as_classes(labels: Any) -> NDArray[Any]:
    """Class numbers as int64. A label such as 7.53 is no class, and is not rounded to one."""
    labels = np.asarray(labels)
    if labels.dtype.kind in "fO":
        numbers = labels.astype(np.float64)
        wrong = numbers[~np.isfinite(numbers) | (numbers != np.floor(numbers))]
        if len(wrong):
            raise DataError(
                f"a label must be the whole number of a class, or -1 for none; got {wrong[0]:g}. "
                'For regression, give named targets such as {"mass": 7.53}'
            )
    classes: NDArray[Any] = labels.astype(np.int64, copy=False)
    return classes


def typed(targets: Mapping[str, Any] | None) -> dict[str, Target]:
    """Give each target a type. A plain number or list stands for `Values` of the whole sample."""
    return {
        name: target if isinstance(target, Target) else Values(target)
        for name, target in (targets or {}).items()
    }


def join_targets(
    samples: Sequence[Mapping[str, Target]], lengths: Sequence[int]
) -> dict[str, Target]:
    """Join the targets of samples with so many points each into arrays for their batch."""
    for targets in samples:
        if targets.keys() != samples[0].keys():
            raise DataError(
                f"one sample has the targets {list(samples[0])} and another {list(targets)}; "
                "give NaN, or the class -1, for one that is missing"
            )
    joined = {}
    for name, first in samples[0].items():
        parts = [targets[name].as_rows() for targets in samples]
        for targets, part, length in zip(samples, parts, lengths, strict=True):
            wanted = (length if first.per_point else 1, *parts[0].shape[1:])
            is_alike = type(targets[name]) is type(first) and part.shape == wanted
            if not is_alike or targets[name].per_point != first.per_point:
                raise DataError(
                    f"the target {name} must be {type(first).__name__} of shape {list(wanted)} "
                    f"for a sample of {length} points; got shape {list(part.shape)}"
                )
        joined[name] = first.joined(parts)
    return joined
