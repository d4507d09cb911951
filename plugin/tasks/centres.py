"""The head that points from each point to the centre of its object."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from torch import Tensor

from sparselight.datamodules import Target, TargetBatch
from sparselight.datamodules.core.grouped import number_rows
from sparselight.datamodules.core.objects import INSTANCE, PLACE, TO_CENTRE
from sparselight.datamodules.core.targets import LABEL

from ..prediction.objects.decoders import OffsetDecoder
from .data_view import DataView
from .regression import voxels_in_a_unit
from .scores import Sums
from .supervised import Supervised
from .task import register_task

_LEAST_STRETCH = 1.5  # objects that are taller by less are measured alike along all axes


@register_task("centre_offsets")
class Centres(Supervised):
    """Learns the offsets to the objects' centres, and logs their mean `error` in the data's units.

    Attributes:
        things: the numbers of the classes that have objects, or None if the data has no classes.
    """

    default_loss = "root_distance"
    things: Sequence[int] | None = None

    @classmethod
    def output_names(cls, data: DataView, arguments: Mapping[str, Any]) -> list[str]:
        axes = object_target(TargetBatch.of(data.example).targets, TO_CENTRE).values.shape[1]
        return [*"xyz", *map(str, range(3, axes))][:axes]

    def adapt_to(self, data: DataView) -> None:
        if self.output_decoder is not None:
            return
        if self.loaded_scale:
            saved = {key: value for key, value in self.loaded_scale.items() if key != "type"}
            self.output_decoder = OffsetDecoder(**saved)
            return
        names = self.output_names(data, {})
        example: Any = TargetBatch.of(data.example).targets[TO_CENTRE]
        gain = voxels_in_a_unit(example.from_grid)
        std = self._spread(data, len(names))
        self.output_decoder = OffsetDecoder(
            names, True, [0.0] * len(names), std, [[0, len(names)]], gain
        )

    def target_in(self, targets: Mapping[str, Target]) -> Target:
        offsets = object_target(targets, TO_CENTRE)
        if self.things is None:
            return offsets
        return offsets.blanked(sum(targets[LABEL].values == thing for thing in self.things) == 0)

    def score_outputs(self, outputs: Tensor, target: Target, sums: Sums) -> dict[str, Tensor]:
        decoder = self.output_decoder
        assert isinstance(decoder, OffsetDecoder)
        offsets, known = decoder.decode(outputs.detach())["values"], target.known()[:, 0]
        errors = (offsets - target.values).norm(dim=1).where(known, 0)
        sums.add(count=known.sum(), error=errors.sum())
        standard = decoder.standardise(target.values).to(outputs)
        return {"loss": self.objective(outputs, standard, sums), "values": offsets}

    def mean_points(self, data: DataView) -> float:
        """Count the points of the mean training object."""
        objects, points = set[tuple[float, ...]](), 0
        for targets in data.targets("train"):
            keys = targets[PLACE].values[self.target_in(targets).known()[:, 0], :2]
            objects.update(map(tuple, keys[number_rows(keys)[0]].tolist()))
            points += len(keys)
        return max(points / max(len(objects), 1), 1)

    def _spread(self, data: DataView, axes: int) -> list[float]:
        """Measure how far points lie from their centres. Only z may have a scale of its own."""
        squares, count = np.zeros(axes), 0
        for targets in data.targets("train"):
            offsets = self.target_in(targets).values
            squares += np.nansum(offsets**2, axis=0)
            count += int((~np.isnan(offsets[:, 0])).sum())
        if not squares.any():
            raise ValueError(
                "the training split has no object of more than one point, so there is nothing to "
                "learn; check data.instance and task.things"
            )
        level = squares[:2].mean()
        is_tall = axes == 3 and 0 < _LEAST_STRETCH**2 * level < squares[2]
        squares[:] = [level, level, squares[2]] if is_tall else squares.mean()
        return [float(f"{spread:.3g}") for spread in np.sqrt(squares / count)]


def object_target(targets: Mapping[str, Target], name: str) -> Target:
    """Take one of the targets that `object_targets` makes."""
    if not {INSTANCE, TO_CENTRE, PLACE} <= targets.keys():
        raise ValueError(
            "the data has no objects; name the field of their numbers with data.instance, or give "
            "your Samples targets=sparselight.datamodules.object_targets(points, numbers)"
        )
    return targets[name]
