"""A saved model with the preparation of its input and the decoding of its output."""

import copy
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import starmap
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from sparselight.datamodules import DataError, DataKind, FileData, Sample, TargetBatch
from sparselight.datamodules.batching.batches import (
    GridBatch,
    matrices_from_grid,
    vectors_from_grid,
)
from sparselight.datamodules.core.samples import Array, CodedSample
from sparselight.datamodules.encoding import restore_data
from sparselight.datamodules.kinds.inputs import Input, shape_of
from sparselight.datamodules.reading.unseen import unseen_outputs
from sparselight.ops import SparseTensor

from ..models.description import describe_trained, network_copy
from ..models.inference import checked_precision, optimize_for_inference
from ..models.storage import rebuild
from ..utils import nested
from ..utils.errors import ConfigError
from ..utils.overlap import made_ahead
from ..utils.randomness import OwnGenerator
from .decoders import ClassDecoder, Decoder, Prediction
from .heads import Decoders
from .input_rows import (
    blank_rows,
    check_point_count,
    in_cloud_order,
    in_lots,
    split_by_input,
    without_targets,
)
from .margins import fit_tiles
from .objects.decoders import ObjectDecoder
from .objects.inputs import with_objects
from .objects.numbering import instances_of_batch
from .open_files import as_file, is_open_file
from .outputs import EACH_SITE, Views, features_before_head


class Predictor:
    """Predicts with a trained model, on input that is prepared exactly as its training's was.

    Any number of threads may share one, and so may processes that are forked from its own. It
    leaves torch's random generator alone.

    Args:
        path: of a `model.safetensors` file or of a checkpoint. Or `"aerial"`, the packaged model.
            Or a trained task, whose weights are copied as they are now.
        device: where the network runs.
        trust: let the file import the modules that it names, as for `load_model`.
        votes: average the outputs over so many views through the training transforms. The views
            are the same at every call.
        data: the kind of data, for a model that does not say: a registered name or a class. A
            datamodule or `DataKind` object is used as it is.
        settings: data settings that win over the model's, such as `{"columns": ["x", "y", "z"]}`.
        into: a module to load the weights into, for one that was not built from a spec.
        precision: `"int8"` is faster on a CPU, as for `optimize_for_inference`. `embed` stays in
            float32.

    Attributes:
        network: as it was trained. A regression network's outputs are standardised.
        data: the `DataKind` that prepares the input.
    """

    def __init__(
        self,
        path: str | Path | nn.Module,
        device: torch.device | str = "cpu",
        *,
        trust: bool = False,
        votes: int = 1,
        data: Any = None,
        settings: Mapping[str, Any] | None = None,
        into: nn.Module | None = None,
        precision: str = "float32",
    ) -> None:
        self.device, self.precision = torch.device(device), checked_precision(precision, device)
        data = data if isinstance(data, type) else getattr(data, "kind", data)  # of a `DataModule`
        if isinstance(path, nn.Module):
            self.path = Path(type(path).__name__)  # for messages
            description = describe_trained(path, data if isinstance(data, DataKind) else None)
            network = network_copy(path, description)
        else:
            self.path = Path(path).expanduser()
            network, description = rebuild(self.path, trust, into)
        self.network = network.to(self.device)
        if not isinstance(data, DataKind):
            data = restore_data(description["encoding"], data, None, settings, trust=trust)
        elif settings:
            raise ConfigError("give settings, or a DataKind object that has them already")
        self.data: DataKind = data
        self.decoders = Decoders.of_model(description, data.labels_points, trust)
        self._makers = data.voting_makers(votes)
        fit_tiles(data, self.network, votes)
        self._built_from = description["network"] or {}

    @property
    def decoder(self) -> Decoder | None:
        """That of the task's own head. None for a model that only embeds, such as a VAE."""
        return self.decoders.main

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
            input: the path of a file or a folder; an open file or a laspy object; a `Sample`; or
                an array in the data's own units: `[n, D]` points, an occupancy grid, or the
                pixels of an image. Or a list of those.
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
        decoders = Decoders(_Undecoded(per_point=self.per_point))
        arrays = [own["outputs"] for _, own in self._predictions(features, decoders, inputs)]
        return arrays if is_list else arrays[0]

    def stream(self, inputs: Iterable[Input]) -> Iterator[tuple[Input, Prediction]]:
        """Each input with its prediction. Only about a batch of them is in memory at a time.

        Args:
            inputs: from `data.input_from_file` and the like.
        """
        for given, prediction in self.ungrouped(inputs):
            if isinstance(self.decoder, ObjectDecoder):
                yield given, with_objects(self.decoder, given, prediction, self.data)
            else:
                yield given, prediction

    def ungrouped(self, inputs: Iterable[Input]) -> Iterator[tuple[Input, Prediction]]:
        """As `stream`, but a model that finds objects gives only its heads' results.

        Args:
            inputs: as for `stream`.
        """
        return self._predictions(self._optimized, self._required_decoders(), inputs)

    @contextmanager
    def on_tiles(
        self, tiles: Iterable[CodedSample]
    ) -> Iterator[Iterator[tuple[CodedSample, Prediction, Array]]]:
        """Give each tile of a scan, the prediction for its sites, and each point's row in that.

        The last row is blank, for the points that get no prediction. A second thread reads and
        voxelizes the next tile while the network runs.

        Args:
            tiles: from `data.inputs.tiles_of`.
        """
        decoders = self._required_decoders()

        def predicted(tile: CodedSample, votes: list[GridBatch]) -> Any:
            arrays, rows = self._run(self._optimized, decoders, votes)
            check_point_count(len(rows), len(tile.points))
            rows[unseen_outputs([tile], per_point=True)] = -1
            padded = {key: np.concatenate([own, blank_rows(own, 1)]) for key, own in arrays.items()}
            return tile, Prediction(padded), rows

        with made_ahead((tile, self._votes([tile], True)) for tile in tiles) as prepared:
            yield starmap(predicted, prepared)

    def on_batch(self, batch: Any) -> Prediction:
        """The prediction for a batch that a loader of your own has made.

        Args:
            batch: as the task took it in training. Its targets are not used.
        """
        decoders, (inputs, targets, inverse) = self._required_decoders(), TargetBatch.of(batch)
        views = self._views(inputs, inverse, vectors_from_grid(targets))
        arrays = _decoded(self._optimized, decoders, views)
        if isinstance(self.decoder, ObjectDecoder):
            arrays |= instances_of_batch(self.decoder, arrays, batch)
        return Prediction(arrays)

    def _required_decoders(self) -> Decoders:
        if self.decoder is None:
            raise ConfigError(
                f"{self.path} is not a classifier or segmenter with class names, and has no "
                "real targets, so it has nothing to predict"
            )
        return self.decoders

    @cached_property
    def _optimized(self) -> nn.Module:
        return optimize_for_inference(self.network, precision=self.precision)

    def _inputs(
        self, input: Any, fields: Mapping[str, Any] | None, strokes: Sequence[Any] | None
    ) -> tuple[Iterable[Input], bool]:
        if (input is None) == (strokes is None):
            raise DataError("give one input: a path, a Sample, an array, a list, or strokes=")
        if strokes is not None and not fields:
            return [self.data.input_from_strokes(strokes)], False
        is_path = isinstance(input, str | os.PathLike)
        is_list = isinstance(input, list | tuple) and all(map(_is_whole_input, input))
        is_whole = is_path or is_list or is_open_file(input) or isinstance(input, Sample)
        if fields and (is_whole or input is None):
            raise DataError("fields go with one array of points")
        data = self.data
        if is_path and isinstance(data, FileData) and Path(input).expanduser().is_dir():
            data = copy.copy(data)  # it remembers which files belong together in this folder
            input, is_list = data.folder.find_files(Path(input).expanduser()), True
        return (_input(data, one, fields or {}) for one in (input if is_list else [input])), is_list

    def _predictions(
        self, network: Callable[[Any], Any], decoders: Decoders, inputs: Iterable[Input]
    ) -> Iterator[tuple[Input, Prediction]]:
        """Give each input's prediction. Small files share a batch; a large one fills several."""
        size = self.data.scoring_batch_size
        needs_points = any(decoder.per_point for decoder in decoders.each.values())
        for waiting in in_lots(inputs, size):
            samples, batches = [own for given in waiting for own in given.samples], []
            for start in range(0, len(samples), size):
                votes = self._votes(samples[start : start + size], needs_points)
                arrays, rows = self._run(network, decoders, votes)
                batches.append(
                    {
                        key: own.take(rows, axis=0) if decoders.of_key(key).per_point else own
                        for key, own in arrays.items()
                    }
                )
            placed = {}
            for key in batches[0]:
                joined = np.concatenate([own[key] for own in batches])
                per_point = decoders.of_key(key).per_point
                parts = zip(split_by_input(joined, waiting, per_point), waiting, strict=True)
                placed[key] = [in_cloud_order(part, given, per_point) for part, given in parts]
            for place, given in enumerate(waiting):
                yield given, Prediction({key: parts[place] for key, parts in placed.items()})

    def _votes(self, samples: Sequence[Any], needs_points: bool) -> list[GridBatch]:
        unlabelled = [without_targets(sample, needs_points) for sample in samples]
        with OwnGenerator():
            return [make(unlabelled) for make in self._makers]

    def _run(
        self, network: Callable[[Any], Any], decoders: Decoders, votes: list[GridBatch]
    ) -> tuple[dict[str, Array], Array]:
        """Give a batch's decoded arrays, and each point's row in those of the heads for points.

        With one vote the points of a site have one result, so our decoders take each site only
        once. A user's may count the rows, and so gets one for each point.
        """
        self._check_fit(votes[0].inputs)
        has_vectors = any(decoder.has_vectors for decoder in decoders.each.values())
        inputs, inverse = [vote.inputs for vote in votes], list[Any](v.inverse for v in votes)
        are_ours = all(own.__module__.startswith("sparselight.") for own in decoders.each.values())
        if len(votes) == 1 and inverse[0] is not None and are_ours:
            rows, inverse = inverse[0].numpy(), [EACH_SITE]
        else:
            rows = np.arange(0 if inverse[0] is None else len(inverse[0]))
        views = self._views(inputs, inverse, matrices_from_grid(votes) if has_vectors else None)
        return _decoded(network, decoders, views), rows

    def _views(self, *parts: Any) -> Views:
        return Views(*nested.cast(list(parts), torch.float32, self.device, non_blocking=True))

    def _check_fit(self, inputs: SparseTensor | Tensor) -> None:
        found = shape_of(inputs)
        dim, channels = self._built_from.get("dim"), self._built_from.get("in_channels")
        if self._built_from and (found.dim, found.in_channels) != (dim, channels):
            raise DataError(
                f"the model takes {dim} axes and {channels} channel(s), but this input has "
                f"{found.dim} and {found.in_channels}"
            )


@dataclass(frozen=True)
class _Undecoded(Decoder):
    def decode(self, outputs: Tensor) -> dict[str, Tensor]:
        return {"outputs": outputs}


@torch.inference_mode()
def _decoded(network: Callable[[Any], Any], decoders: Decoders, views: Views) -> dict[str, Array]:
    outputs = {head: rows.cpu() for head, rows in decoders.mean_outputs(network, views).items()}
    return {key: rows.numpy() for key, rows in decoders.decode(outputs).items()}


def _input(data: DataKind, input: Any, fields: Mapping[str, Any]) -> Input:
    if isinstance(input, str | os.PathLike):
        return data.input_from_file(Path(input).expanduser())
    if is_open_file(input):
        with as_file(input) as path:
            return data.input_from_file(path)
    if isinstance(input, Sample):
        return data.input_from_sample(input)
    if isinstance(input, SparseTensor):
        return Input([(input, -1)])
    return data.input_from_points(input, fields)


def _is_whole_input(member: Any) -> bool:
    """Whether a list holds inputs, and is not itself the rows of one array."""
    if isinstance(member, str | os.PathLike | Sample | SparseTensor) or is_open_file(member):
        return True
    if isinstance(member, list | tuple):
        return bool(member) and np.ndim(member[0]) > 0
    return getattr(member, "ndim", 0) >= 2
