"""Real targets, for each sample or for each point."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torchmetrics import Metric, R2Score

from sparselight.datamodules import Target, TargetBatch, Values, Vectors
from sparselight.datamodules.batching.batches import vectors_from_grid
from sparselight.datamodules.core.objects import TO_CENTRE, CentreOffsets

from ..prediction.decoders import ValueDecoder
from ..utils.spelling import unknown
from .data_view import DataView
from .own_metrics import MAE, R2, RMSE, TakesAllRows
from .scores import COMPUTED, Sums
from .supervised import Supervised
from .task import register_task


@register_task("regression")
class Regression(Supervised):
    """Learns the data's `Values` and `Vectors`. The network gives a standardised output for each.

    A missing value counts for nothing. Logs `mae`, `rmse` and `r2` in the targets' units: for
    several targets their mean, and each as `mae/NAME`. The logged `loss` is the mean squared error
    of the standardised values, whatever is minimised. The default loss is `huber`.

    Args:
        targets: the names of those to learn. By default all, or as a further head the target of
            its own name if there is one.
        mean, std: a value for each output, to standardise by. By default those of the
            datamodule's training split, or 0 and 1 without a datamodule.

    >>> task = Regression(nn.Identity(), loss="l1", mean=[10.0], std=[2.0])
    >>> result = task.step((torch.tensor([[1.0]]), torch.tensor([13.0])), Sums())
    >>> result["values"], result["loss"]
    (tensor([[12.]], dtype=torch.float64), tensor(0.5000))
    """

    default_loss = "huber"
    headline = ("mae", "rmse", "r2")

    def __init__(
        self,
        network: nn.Module,
        *,
        targets: str | Sequence[str] | None = None,
        mean: Sequence[float] | None = None,
        std: Sequence[float] | None = None,
        **options: Any,
    ) -> None:
        super().__init__(network, **options)
        self._names = _listed(targets)
        self._mean, self._std = _numbers("mean", mean), _numbers("std", std)
        if not all(value > 0 for value in self._std or ()):
            raise ValueError(f"std must be above 0, got {self._std}")

    @classmethod
    def output_names(cls, data: DataView, arguments: Mapping[str, Any]) -> list[str]:
        targets = TargetBatch.of(data.example).targets
        return _column_names(
            _chosen(targets, _listed(arguments.get("targets")), arguments.get("head"))
        )

    def adapt_to(self, data: DataView) -> None:
        decoder = self._decoder_for(TargetBatch.of(data.example).targets)
        mean, std = self._given_scale()
        if mean is None or std is None:
            values = np.concatenate([self.target_in(t).values for t in data.targets("train")])
            found = np.array(list(map(_scale, decoder.names, values.T)))
            for start, stop in decoder.vectors:  # which have no direction that they prefer
                found[start:stop] = 0, np.sqrt(np.nanmean(values[:, start:stop] ** 2)) or 1.0
            decoder = replace(
                decoder, mean=mean or found[:, 0].tolist(), std=std or found[:, 1].tolist()
            )
        self.output_decoder = decoder

    def target_in(self, targets: Mapping[str, Target]) -> Target:
        parts = list(_chosen(targets, self._names, self.head).values())
        join: Any = torch.cat if isinstance(parts[0].values, Tensor) else np.concatenate
        return Values(join([part.values for part in parts], 1), parts[0].per_point)

    def check_targets(self, targets: Mapping[str, Target]) -> None:
        self.output_decoder = self.output_decoder or self._decoder_for(targets)
        names, own = (
            _column_names(_chosen(targets, self._names, self.head)),
            list(self.output_decoder.names),
        )
        if names != own:
            raise ValueError(f"the model has the targets {own}, but the data has {names}")

    def score_outputs(self, outputs: Tensor, target: Target, sums: Sums) -> dict[str, Tensor]:
        decoder = self.output_decoder
        assert isinstance(decoder, ValueDecoder)
        if outputs.shape != target.values.shape:
            widths = f"{len(decoder.names)} target(s), but {outputs.shape[1]} output(s)"
            raise ValueError(f"there are {widths}; end the network with `linear: $num_classes`")
        values = decoder.decode(outputs.detach())["values"]
        truths, known = target.values.to(values), target.known()
        standard = decoder.standardise(truths)
        errors = (outputs.detach() - standard).where(known, 0)
        sums.add(count=known.sum(), loss=errors.square().sum())

        sums.metrics = sums.metrics or self._metrics_by_column(values.dtype)
        known_rows: dict[int, Tensor] = {}  # finding them waits for the GPU, so metrics share them
        for key, metric in sums.metrics.items():
            column = int(key.partition(":")[0])
            # R2Score takes a spread below 0.01 for none, so it gets the standardised values.
            is_r2 = type(metric) in (R2, R2Score)
            pair = (outputs.to(values), standard) if is_r2 else (values, truths)
            if isinstance(metric, TakesAllRows):
                sums.measure(key, *(both[:, column] for both in pair))
                continue
            if column not in known_rows:
                known_rows[column] = known[:, column].nonzero()[:, 0]
            sums.measure(key, *(both[known_rows[column], column] for both in pair))
        loss = self.objective(outputs, standard.to(outputs), sums)
        return {"loss": loss, "values": values, "targets": truths}

    def scores(self, totals: dict[str, Tensor]) -> dict[str, Tensor]:
        assert self.output_decoder is not None
        names, by_metric = self.output_decoder.names, dict[str, dict[str, Tensor]]()
        for key in [key for key in totals if key.startswith(COMPUTED)]:
            column, _, metric = key.removeprefix(COMPUTED).partition(":")
            by_metric.setdefault(metric, {})[names[int(column)]] = totals.pop(key).reshape(())
        scores = super().scores(totals)
        for metric, results in by_metric.items():
            scores[metric] = torch.stack(list(results.values())).nanmean()
            if len(names) > 1:
                scores |= {f"{metric}/{name}": result for name, result in results.items()}
        return scores

    def settings(self) -> dict[str, Any]:
        return super().settings() | {"targets": self._names}

    def _given_scale(self) -> tuple[list[float] | None, list[float] | None]:
        loaded = self.loaded_scale or {}
        return self._mean or loaded.get("mean"), self._std or loaded.get("std")

    def _decoder_for(self, targets: Mapping[str, Target]) -> ValueDecoder:
        chosen = _chosen(targets, self._names, self.head)
        names, (mean, std) = _column_names(chosen), self._given_scale()
        for what, given in (("mean", mean), ("std", std)):
            if given is not None and len(given) != len(names):
                raise ValueError(f"{what} needs a value for each of {names}, got {given}")
        edges = np.cumsum([0, *(target.values.shape[1] for target in chosen.values())]).tolist()
        kinds = zip(pairwise(edges), chosen.values(), strict=True)
        vectors = [list(columns) for columns, target in kinds if isinstance(target, Vectors)]
        return ValueDecoder(
            names,
            self.target_in(targets).per_point,
            mean or [0.0] * len(names),
            std or [1.0] * len(names),
            vectors,
            (self.loaded_scale or {}).get("gain") or voxels_in_a_unit(vectors_from_grid(chosen)),
        )

    def _metrics_by_column(self, dtype: torch.dtype) -> dict[str, Metric]:
        """Each target has its own, since each lacks other rows."""
        assert self.output_decoder is not None
        metrics = {}
        for column in range(len(self.output_decoder.names)):
            own: dict[str, Metric] = {"mae": MAE(), "rmse": RMSE(), "r2": R2()}
            for name, metric in self.make_metrics(own).items():
                metrics[f"{column}:{name}"] = metric.set_dtype(dtype)
        return metrics


def _chosen(
    targets: Mapping[str, Target], names: list[str] | None, head: str | None
) -> dict[str, Target]:
    real = {name: target for name, target in targets.items() if isinstance(target, Values)}
    if isinstance(real.get(TO_CENTRE), CentreOffsets) and TO_CENTRE not in (names or ()):
        del real[TO_CENTRE]  # it comes with `data.instance`, unasked
    if not real:
        raise ValueError(
            "the data has no real targets; name them with data.targets, or give your Samples "
            "targets={NAME: VALUE}"
        )
    for name in set(names or ()) - real.keys():
        raise ValueError(unknown("target", name, real))
    chosen: dict[str, Target] = {
        name: real[name] for name in names or ([head] if head in real else real)
    }
    if len({target.per_point for target in chosen.values()}) > 1:
        raise ValueError(
            f"some of {list(chosen)} are for points and some for samples; choose with task.targets"
        )
    return chosen


def _column_names(targets: Mapping[str, Target]) -> list[str]:
    """Name each output. The columns of a target that has several are numbered."""
    widths = {name: target.values.shape[1] for name, target in targets.items()}
    return [
        name if width == 1 else f"{name}_{column}"
        for name, width in widths.items()
        for column in range(width)
    ]


def voxels_in_a_unit(from_grid: Tensor | None) -> float:
    """Estimate how much placing a batch's samples has scaled them."""
    if from_grid is None:
        return 1.0
    volume = float(from_grid[0].cpu().det().abs().median())
    return float(f"{volume ** (-1 / from_grid.shape[-1]):.2g}") if volume else 1.0


def _scale(name: str, values: Any) -> tuple[float, float]:
    known = values[~np.isnan(values)].astype(np.float64)
    if len(known) == 0:
        raise ValueError(f"every training value of the target {name} is missing")
    spread = float((known - known[0]).std())  # so that a constant has exactly none
    return float(known.mean()), spread or 1.0


def _listed(names: str | Sequence[str] | None) -> list[str] | None:
    return [names] if isinstance(names, str) else [str(name) for name in names or ()] or None


def _numbers(what: str, given: Any) -> list[float] | None:
    numbers = None if given is None else np.ravel(given).astype(float).tolist()
    if not all(map(math.isfinite, numbers or ())):
        raise ValueError(f"{what} must be finite, got {given}")
    return numbers
