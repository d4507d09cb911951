"""A script's batches, in the form that the task takes."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from torch import Tensor

from ...utils.nested import map_leaves

__all__ = ["PassBatch", "Passes"]


class PassBatch(NamedTuple):
    input: Any
    target: Tensor
    idx: Tensor | None  # the samples' numbers, if several passes vote
    pass_number: int  # from 1


class Passes:
    """An epoch's batches of one split: `count` passes over it, one after the other.

    It has no length, since Lightning would cut every epoch to the length of the first.
    """

    def __init__(self, dataset: Mapping[str, Any], split: str, count: int, use_cuda: bool) -> None:
        self._source, self._name = dataset[split], f"dataset[{split!r}]"
        self._count, self._use_cuda = count, use_cuda

    def __iter__(self) -> Iterator[PassBatch]:
        is_function = callable(self._source) and not isinstance(self._source, Iterable)
        for pass_number in range(1, self._count + 1):
            is_empty = True
            for batch in self._source() if is_function else self._source:
                is_empty = False
                yield self._convert(batch, pass_number)
            if is_empty:
                raise ValueError(
                    f"{self._name} gave no batches. A generator is used up after one pass: "
                    "give a function that returns a new one"
                )

    def _convert(self, batch: Any, pass_number: int) -> PassBatch:
        keys = ["input", "target", "idx"] if self._count > 1 else ["input", "target"]
        if not isinstance(batch, Mapping) or not all(key in batch for key in keys):
            found = list(batch) if isinstance(batch, Mapping) else f"a {type(batch).__name__}"
            raise ValueError(f"a batch of {self._name} must be a dictionary of {keys}, got {found}")
        idx = batch["idx"] if self._count > 1 else None
        converted = PassBatch(batch["input"], batch["target"], idx, pass_number)
        return map_leaves(_to_gpu, converted) if self._use_cuda else converted


def _to_gpu(value: Any) -> Any:
    return value.cuda() if hasattr(value, "cuda") else value
