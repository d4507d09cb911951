"""A saved model with the preparation of its input and the decoding of its output."""

import copy
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from sparselight.datamodules import DataError, DataKind, FileData, Sample, TargetBatch
from sparselight.datamodules.core.samples import Array
from sparselight.datamodules.encoding import restore_data
from sparselight.datamodules.kinds.inputs import Input, shape_of
from sparselight.datamodules.reading.unseen import unseen_outputs
from sparselight.ops import SparseTensor

from ..models.inference import optimize_for_inference
from ..models.storage import rebuild
from ..utils import nested
from ..utils.errors import ConfigError
from ..utils.randomness import OwnGenerator
from .decoders import ClassDecoder, Decoder, Prediction, mean_of_votes, saved_decoder
from .margins import fit_tiles
from .outputs import features_before_head, outputs_of_votes


class Predictor:
    """Predicts with a saved model, on input that is prepared exactly as its training's was.

    Any number of threads may share one, and so may processes that are forked from its own. It
    leaves torch's random generator alone.

    Args:
        path: of a `model.safetensors` file.
        device: where the network runs.
        trust: let the file import the modules that it names, as for `load_model`.
        votes: average the outputs over so many views through the training transforms. The views
            are the same at every call.
        data: the kind of data, for a model that does not say: a registered name or a class. A
            `DataKind` object is used as it is.
        settings: data settings that win over the model's, such as `{"columns": ["x", "y", "z"]}`.
        into: a module to load the weights into, for one that was not built from a spec.

    Attributes:
        network: as it was trained. A regression network's outputs are standardised.
        data: the `DataKind` that prepares the input.
        decoder: turns outputs into predictions. None for a model that only embeds, such as a VAE.
    """

    def __init__(
        self,
        path: str | Path,
        device: torch.device | str = "cpu",
        *,
        trust: bool = False,
        votes: int = 1,
        data: Any = None,
        settings: Mapping[str, Any] | None = None,
        into: nn.Module | None = None,
    ) -> None:
        self.path, self.device = Path(path), torch.device(device)
        network, description = rebuild(self.path, trust, into)
        self.network = network.to(self.device)
        if not isinstance(data, DataKind):
            data = restore_data(description["encoding"], data, None, settings, trust=trust)
        elif settings:
            raise ConfigError("give settings, or a DataKind object that has them already")
        self.data: DataKind = data
        self.decoder: Decoder | None = saved_decoder(description, data.labels_points, trust)
        self._collates = data.voting_collates(votes)
        fit_tiles(data, self.network, votes)
        self._built_from = description["network"] or {}

    @property
    def classes(self) -> list[str] | None:
        """The names that `labels` index, as `probabilities` has them; None without classes."""
        return list(self.decoder.names) if isinstance(self.decoder, ClassDecoder) else None

    @property
    def targets(self) -> list[str] | None:
        """The names of the columns of `values`; None for a classifier."""
        return None if self.decoder is None or self.classes else list(self.decoder.names)

    @property
    def per_point(self) -> bool:
        """Whether a result has a row for each point, and not for each sample."""
        return self.decoder is not None and self.decoder.per_point

    def __call__(
        self,
        input: Any = None,
        *,
        fields: Mapping[str, Any] | None = None,
        strokes: Sequence[Any] | None = None,
    ) -> Any:
        """A `Prediction`, or a list of them for a list or a folder.

        Args:
            input: a file, a folder, a `Sample`, or an array in the data's own units: `[n, D]`
                points, an occupancy grid, or the pixels of an image. Or a list of those.
            fields: for one array of points, `[n]` values for each of the model's features.
            strokes: in place of `input`, one drawing: `[n, 2]` points for each stroke, y upwards.
        """
        inputs, is_list = self._inputs(input, fields, strokes)
        predictions = [prediction for _, prediction in self.stream(inputs)]
        return predictions if is_list else predictions[0]

    def embed(
        self,
        input: Any = None,
        *,
        fields: Mapping[str, Any] | None = None,
        strokes: Sequence[Any] | None = None,
    ) -> Any:
        """The features before the head as a `[rows, width]` array, or a list of such arrays.

        Args:
            input, fields, strokes: as for a call.
        """
        inputs, is_list = self._inputs(input, fields, strokes)
        features = features_before_head(self.network, self.per_point)
        arrays = [self._placed(rows, given) for given, rows in self._outputs(features, inputs)]
        return arrays if is_list else arrays[0]

    def stream(self, inputs: Iterable[Input]) -> Iterator[tuple[Input, Prediction]]:
        """Each input with its prediction. Only about a batch of them is in memory at a time.

        Args:
            inputs: from `data.input_from_file` and the like.
        """
        decoder = self._required_decoder()
        for given, outputs in self._outputs(self._optimized, inputs):
            decoded = decoder.decode(outputs)
            arrays = {key: self._placed(rows, given) for key, rows in decoded.items()}
            yield given, Prediction(arrays)

    def on_batch(self, batch: Any) -> Prediction:
        """The prediction for a batch that a loader of your own has made.

        Args:
            batch: as the task took it in training. Its targets are not used.
        """
        inputs, _, inverse = TargetBatch.of(batch, self.per_point)
        outputs = self._mean_outputs(self._optimized, inputs, inverse)
        decoded = self._required_decoder().decode(outputs)
        return Prediction({key: rows.numpy() for key, rows in decoded.items()})

    def _required_decoder(self) -> Decoder:
        if self.decoder is None:
            raise ConfigError(
                f"{self.path} is not a classifier or segmenter with class names, and has no "
                "real targets, so it has nothing to predict"
            )
        return self.decoder

    @cached_property
    def _optimized(self) -> nn.Module:
        return optimize_for_inference(self.network)

    def _inputs(
        self, input: Any, fields: Mapping[str, Any] | None, strokes: Sequence[Any] | None
    ) -> tuple[Iterable[Input], bool]:
        if (input is None) == (strokes is None):
            raise DataError("give one input: a path, a Sample, an array, a list, or strokes=")
        if strokes is not None and not fields:
            return [self.data.input_from_strokes(strokes)], False
        is_path = isinstance(input, str | os.PathLike)
        is_list = isinstance(input, list | tuple) and all(map(_is_whole_input, input))
        if fields and (is_path or is_list or input is None or isinstance(input, Sample)):
            raise DataError("fields go with one array of points")
        data = self.data
        if is_path and isinstance(data, FileData) and Path(input).expanduser().is_dir():
            data = copy.copy(data)  # it remembers which files belong together in this folder
            input, is_list = data.find_files(Path(input).expanduser()), True
        return (_input(data, one, fields or {}) for one in (input if is_list else [input])), is_list

    def _outputs(
        self, network: Callable[[Any], Any], inputs: Iterable[Input]
    ) -> Iterator[tuple[Input, Tensor]]:
        """Small files share a batch, and a large one fills several."""
        size = self.data.scoring_batch_size
        for waiting in _in_lots(inputs, size):
            samples = [self._unlabelled(sample) for given in waiting for sample in given.samples]
            starts = range(0, len(samples), size)
            outputs = torch.cat([self._run(network, samples[s : s + size]) for s in starts])
            counts = [
                sum(map(_point_count, given.samples)) if self.per_point else len(given.samples)
                for given in waiting
            ]
            if len(outputs) != sum(counts):
                raise DataError("a transform that always applies must keep every point of a scan")
            yield from zip(waiting, outputs.split(counts), strict=True)

    def _run(self, network: Callable[[Any], Any], samples: list[Any]) -> Tensor:
        with OwnGenerator():
            batches = [collate(samples) for collate in self._collates]
        self._check_fit(batches[0].inputs)
        inverses = [getattr(batch, "inverse", None) for batch in batches]
        return self._mean_outputs(network, [batch.inputs for batch in batches], inverses)

    def _mean_outputs(self, network: Callable[[Any], Any], inputs: Any, inverse: Any) -> Tensor:
        inputs, inverse = nested.cast(
            [inputs, inverse], torch.float32, self.device, non_blocking=True
        )
        with torch.inference_mode():
            return mean_of_votes(outputs_of_votes(network, inputs, inverse, self.per_point)).cpu()

    def _unlabelled(self, item: Any) -> Any:
        """An ignored label for each point makes the collate keep each point's site."""
        label: Any = np.full(_point_count(item), -1) if self.per_point else -1
        if isinstance(item, Sample):
            return replace(item, label=label, targets=None)
        return item[0], label

    def _placed(self, rows: Tensor, given: Input) -> Array:
        """Rows for points go to those points' places in their cloud."""
        array: Array = rows.numpy()
        if len(unseen := unseen_outputs(given.samples, self.per_point)):
            array = array.copy()
            array[unseen] = blank_rows(array, 1)
        if not self.per_point or given.cloud is None or given.rows is None:
            return array
        places = np.concatenate(given.rows)
        whole = blank_rows(array, len(given.cloud.points))
        whole[places[places >= 0]] = array[places >= 0]
        return whole

    def _check_fit(self, inputs: SparseTensor | Tensor) -> None:
        found = shape_of(inputs)
        dim, channels = self._built_from.get("dim"), self._built_from.get("in_channels")
        if self._built_from and (found.dim, found.in_channels) != (dim, channels):
            raise DataError(
                f"the model takes {dim} axes and {channels} channel(s), but this input has "
                f"{found.dim} and {found.in_channels}"
            )


def blank_rows(like: Array, count: int) -> Array:
    """What stands for the points that have no prediction."""
    blank = np.nan if like.dtype.kind == "f" else 0 if like.dtype.kind in "bu" else -1
    return np.full((count, *like.shape[1:]), blank, like.dtype)


def _input(data: DataKind, input: Any, fields: Mapping[str, Any]) -> Input:
    if isinstance(input, str | os.PathLike):
        return data.input_from_file(Path(input).expanduser())
    if isinstance(input, Sample):
        return data.input_from_sample(input)
    if isinstance(input, SparseTensor):
        return Input([(input, -1)])
    return data.input_from_points(input, fields)


def _is_whole_input(member: Any) -> bool:
    """Whether a list holds inputs, and is not itself the rows of one array."""
    if isinstance(member, str | os.PathLike | Sample | SparseTensor):
        return True
    if isinstance(member, list | tuple):
        return bool(member) and np.ndim(member[0]) > 0
    return getattr(member, "ndim", 0) >= 2


def _in_lots(inputs: Iterable[Input], size: int) -> Iterator[list[Input]]:
    lot, samples = [], 0
    for given in inputs:
        if not given.samples:
            raise DataError("an input holds no samples")
        lot.append(given)
        samples += len(given.samples)
        if samples >= size:
            yield lot
            lot, samples = [], 0
    if lot:
        yield lot


def _point_count(item: Any) -> int:
    return len(item.points if isinstance(item, Sample) else item[0].coords)
