"""What a network is trained to give: classes or real values, for a sample or for each point."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray

from .errors import DataError

LABEL = "label"  # the name under which a sample's `label` is among its targets
IGNORED = -1


@dataclass(frozen=True)
class Target:
    """The base of the types of target. A subclass defines `missing`, `as_rows` and `known`.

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

    def select(self, rows: Any) -> "Target":
        """The target of some of the points.

        Args:
            rows: a mask or a list of the points. A target of whole samples stays as it is.
        """
        return replace(self, values=self.values[rows]) if self.per_point else self

    def to(self, device: torch.device | str) -> "Target":
        """As a tensor. Its type stays, so half-precision training does not round it.

        A copy from pinned memory to a CUDA device does not block.

        Args:
            device: where to put it.
        """
        values = torch.as_tensor(self.values)
        kind = torch.device(device).type
        if kind == "mps" and values.dtype == torch.float64:
            values = values.float()
        return replace(self, values=values.to(device, non_blocking=kind == "cuda"))

    def pin_memory(self) -> "Target":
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
class Values(Target):
    """A real number or a vector of them; NaN for one that is missing. In a batch, `[rows, width]`.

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
    """A plain number or vector stands for `Values` of the whole sample."""
    return {
        name: target if isinstance(target, Target) else Values(target)
        for name, target in (targets or {}).items()
    }


def join_targets(
    samples: Sequence[Mapping[str, Target]], lengths: Sequence[int]
) -> dict[str, Target]:
    """The targets of samples with so many points each, as arrays for their batch."""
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
        joined[name] = replace(first, values=np.concatenate(parts))
    return joined
