"""Instance segmentation: each point's class, and the object that it belongs to."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from sparselight.datamodules import Classes, Target, TargetBatch
from sparselight.datamodules.core.objects import INSTANCE, PLACE
from sparselight.datamodules.sources.target_columns import listed_names

from ..prediction.objects.decoders import (
    OFFSET_HEAD,
    PLAIN_CLASSES,
    ObjectDecoder,
    OffsetDecoder,
)
from ..prediction.objects.grouping import Grouping
from ..prediction.objects.numbering import instances_of_batch
from ..prediction.outputs import Views
from ..utils.containers import plain_spec
from ..utils.signatures import AsWritten
from ..utils.spelling import unknown
from .centres import object_target
from .data_view import DataView
from .grouping_choices import GroupingChoices
from .object_scores import ObjectScores, SourceObjectScores
from .scores import COMPUTED, Sums, pop_head
from .segmentation import Segmentation
from .supervised import sources_of_rows
from .task import register_task

_OBJECTS = "found objects"  # among the sums, as no head can be named


@register_task("instances")
class InstanceSegmentation(Segmentation):
    """Finds each object. Points vote for their object's centre, and the votes are grouped.

    The network has the heads `main`, for the classes, and `offset`, with an output for each axis.
    Besides what `Segmentation` logs, validation and test give `f1`, `precision`, `recall`,
    `mean_coverage` and `panoptic_quality`, over the objects of whole scans. Each validation during
    training chooses the grouping anew, and a checkpoint keeps that of its epoch.

    Args:
        things: the names of the classes that have objects. Data without classes needs none: its
            points are `background` or `object`.
        grouping: settings that are not to be chosen: `cell`, the side of the cells in which votes
            are counted, or one for each axis; `merge`, the standard deviations of their points
            within which two clusters are one object; and `min_points`, the fewest in an object.
    """

    headline: ClassVar[Sequence[str]] = ("f1", "panoptic_quality", "mean_iou")

    def __init__(
        self,
        network: nn.Module,
        *,
        things: str | Sequence[str] | None = None,
        grouping: dict[str, Any] | None = None,
        heads: AsWritten = None,
        **options: Any,
    ) -> None:
        super().__init__(network, heads=_with_offset_head(heads), **options)
        self.things = listed_names("things", plain_spec(things)) or None
        self._choices = GroupingChoices(plain_spec(grouping) or {})
        self.output_decoder = None
        if self.things is None:
            self.classes = list(PLAIN_CLASSES)

    @classmethod
    def output_names(cls, data: DataView, arguments: Mapping[str, Any]) -> list[str] | None:
        object_target(TargetBatch.of(data.example).targets, INSTANCE)
        _check_things(listed_names("things", arguments.get("things")), data.classes)
        return super().output_names(data, arguments) or list(PLAIN_CLASSES)

    @classmethod
    def head_outputs(cls, data: DataView, arguments: Mapping[str, Any]) -> dict[str, list[str]]:
        return super().head_outputs(data, {"heads": _with_offset_head(arguments.get("heads"))})

    def adapt_to(self, data: DataView) -> None:
        _check_things(self.things, data.classes)
        self.classes = self.classes or data.classes
        has_decoder = self.output_decoder is not None
        self._tell_things()
        self.heads[OFFSET_HEAD].adapt_once(data)
        super().adapt_to(data)
        if not has_decoder:
            mean_points = self.heads[OFFSET_HEAD].mean_points(data)
            usual = asdict(self._choices.usual(self._spread, mean_points))
            self.output_decoder = ObjectDecoder(self.classes or (), True, self._things, usual)

    def check_targets(self, targets: Mapping[str, Target]) -> None:
        if not isinstance(self.output_decoder, ObjectDecoder):
            raise ValueError("the task learns its objects' sizes from a datamodule; fit it on one")
        self._tell_things()
        # A model that training starts from may have had other things or another grouping.
        grouping = asdict(self._choices.fixed_in(self.output_decoder.settings))
        self.output_decoder = replace(self.output_decoder, things=self._things, grouping=grouping)

    def target_in(self, targets: Mapping[str, Target]) -> Target:
        numbers = object_target(targets, INSTANCE).values
        if self.things is None:
            return Classes(numbers.clip(max=1), per_point=True)
        return super().target_in(targets)

    def has_objects_in(self, data: DataView, split: str) -> bool:
        """Whether a split has a labelled object, without which it has no scores of objects.

        Args:
            data: the run's.
            split: `train`, `val` or `test`.
        """
        return any(map(self.heads[OFFSET_HEAD].learns_from, data.targets(split)))

    def step(self, batch: Any, sums: Sums) -> dict[str, Tensor]:
        scored = super().step(batch, sums)
        if self.training:  # crops show parts of objects, which say little
            return scored
        inputs, targets, inverse = TargetBatch.of(batch)
        own, names = sums.of_head(_OBJECTS), self._scored_sources(targets)
        if not own.metrics:
            own.metrics = {"": (of_all := self._new_scores())}
            for number, part in enumerate(map(sums.of_source, names)):
                part.of_head(_OBJECTS).metrics = {"": SourceObjectScores(of_all, number)}
        places, labels = targets[PLACE].values.cpu().numpy(), scored["targets"].cpu().numpy()
        views = Views(inputs, inverse)
        sources = sources_of_rows(targets, views, per_point=True).cpu().numpy() if names else 0
        own.metrics[""].update(self._decoder.arrays_of(scored), places, labels, sources)
        return scored

    def predict_step(self, batch: Any, batch_idx: int = 0, dataloader_idx: int = 0) -> Any:
        """Give a batch's `labels`, `probabilities` and `instances`, by those names."""
        decoded = super().predict_step(batch, batch_idx, dataloader_idx)
        arrays = {key: rows.cpu().numpy() for key, rows in decoded.items()}
        found = instances_of_batch(self._decoder, arrays, batch)
        return decoded | {key: torch.from_numpy(own).to(self.device) for key, own in found.items()}

    def scores(self, totals: dict[str, Tensor]) -> dict[str, Tensor]:
        found = pop_head(totals, _OBJECTS).items()
        own = {key.removeprefix(f"{COMPUTED}/"): score for key, score in found}
        return own | super().scores(totals)

    def settings(self) -> dict[str, Any]:
        return super().settings() | {"things": self.things, "grouping": self._choices.fixed}

    @property
    def _things(self) -> list[str]:
        return self.things or [PLAIN_CLASSES[1]]

    @property
    def _decoder(self) -> ObjectDecoder:
        self.check_targets({})
        assert isinstance(self.output_decoder, ObjectDecoder)
        return self.output_decoder

    @property
    def _spread(self) -> Sequence[float]:
        decoder = self.heads[OFFSET_HEAD].output_decoder
        assert isinstance(decoder, OffsetDecoder) and decoder.std  # noqa: PT018
        return decoder.std

    def _tell_things(self) -> None:
        classes = self.classes or []
        self.heads[OFFSET_HEAD].things = self.things and list(map(classes.index, self.things))

    def _new_scores(self) -> ObjectScores:
        trainer, has_stuff = self._trainer, self.things is not None
        if trainer is None or trainer.state.fn != "fit" or not trainer.validating:
            return ObjectScores(self._decoder, has_stuff)
        choices, cell = self._choices.among(self._spread), self._choices.finest(self._spread)
        return ObjectScores(self._decoder, has_stuff, choices, cell, self._use_grouping)

    def _use_grouping(self, grouping: Grouping) -> None:
        self.output_decoder = replace(self._decoder, grouping=asdict(grouping))


def _with_offset_head(heads: Any) -> Any:
    heads = plain_spec(heads) or {}
    if not isinstance(heads, Mapping):
        return heads  # the base says what is wrong
    given = heads.get(OFFSET_HEAD) or {}
    given = given if isinstance(given, Mapping) else {"type": given}
    if given.get("type", "centre_offsets") != "centre_offsets":
        raise ValueError(
            f"heads.{OFFSET_HEAD} is the task's own head; it takes a weight and a loss"
        )
    return {**heads, OFFSET_HEAD: {"type": "centre_offsets", **given}}


def _check_things(things: Sequence[str] | None, classes: Sequence[str] | None) -> None:
    if classes and not things:
        raise ValueError(
            f"say which classes have objects, as in task.things=[{classes[-1]}]; "
            f"the classes are {', '.join(classes)[:200]}"
        )
    if things and not classes:
        raise ValueError("task.things needs data with classes; add data.label or data.label_map")
    for name in things or ():
        if name not in (classes or ()):
            raise ValueError(f"task.things: {unknown('class', name, classes or ())}")
