"""A model file from one checkpoint, or from the mean of several."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from sparselight.datamodules.encoding import input_differences

from ..utils import nested
from .checkpoints import model_in, read_checkpoint
from .description import Description, with_samples_of
from .errors import ModelFileError
from .origins import seem_related
from .storage import write_model


def export(
    checkpoints: Sequence[Path], output: Path, half: bool = False, *, overwrite: bool = False
) -> Description:
    """Write one checkpoint's model, or the mean of several. Counters come from the first."""
    first = _Source.read(checkpoints[0])
    state, description = first.state, first.description
    # Tied keys share a tensor, which must be summed once and stay shared.
    places = {key: (v.data_ptr(), v.shape, v.stride()) for key, v in _floats(state).items()}
    owners = {place: key for key, place in places.items()}
    totals = nested.copy(nested.cast({key: state[key] for key in owners.values()}, torch.float64))
    for path in checkpoints[1:]:
        other = _Source.read(path)
        _check_can_average(first, other)
        # A mean has been trained on every sample that one of its checkpoints has.
        encoding = with_samples_of(description["encoding"], other.description["encoding"])
        description = description | {"encoding": encoding}
        nested.add(totals, {key: other.state[key] for key in totals})
    nested.map_leaves(lambda total: total.div_(len(checkpoints)), totals)
    write_model(
        output,
        state | {k: totals[owners[p]] for k, p in places.items()},
        description,
        half,
        overwrite=overwrite,
    )
    return description


class _Source(NamedTuple):
    """A checkpoint to export. `folders` are the one that it is in, and any that its run named."""

    path: Path
    state: dict[str, Any]
    description: Description
    folders: set[Path]

    @staticmethod
    def read(path: Path) -> "_Source":
        checkpoint = read_checkpoint(path)
        states = (s for s in (checkpoint.get("callbacks") or {}).values() if isinstance(s, dict))
        written_to = {Path(str(state["dirpath"])) for state in states if state.get("dirpath")}
        return _Source(path, *model_in(checkpoint), {path.resolve().parent, *written_to})


def _check_can_average(first: _Source, other: _Source) -> None:
    def both(key: str) -> list[Any]:
        return [source.description.get(key) for source in (first, other)]

    pair = f"{other.path} and {first.path}"
    shapes = [{k: v.shape for k, v in _floats(s.state).items()} for s in (first, other)]
    if any(one != two for one, two in (shapes, both("network"), both("classes"))):
        raise ModelFileError(f"{pair} differ in their network or classes")
    if any(len({repr(own) for own in both(key) if own}) > 1 for key in ("decoder", "heads")):
        raise ModelFileError(f"{pair} differ in their targets or scales")
    if all(origins := both("origin")):
        is_related = origins[0] == origins[1]
    else:
        is_related = seem_related(first.state, other.state, bool(first.folders & other.folders))
    if not is_related:
        raise ModelFileError(
            f"{pair} are not of one run, so their mean would be no trained network; average the "
            "checkpoints of one run, or of runs that start from one model="
        )
    if differences := input_differences(*both("encoding")):
        raise ModelFileError(f"{pair} were trained on other input: {'; '.join(differences)}")


def _floats(state: Mapping[str, Any]) -> dict[str, Tensor]:
    return {k: v for k, v in state.items() if isinstance(v, Tensor) and v.is_floating_point()}
