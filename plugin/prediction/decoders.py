"""From a network's outputs to predictions. A task chooses a decoder, and its model records it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sparselight.datamodules.core.samples import Array

from ..utils.constants import constant_like
from ..utils.registry import F, Registry

DECODERS = Registry("decoder", "sparselight.decoders")


def register_decoder(name: str) -> Callable[[F], F]:
    """Name a subclass of `Decoder`, so that a model file can record it with its plain arguments.

    Args:
        name: its `type` in model files.
    """
    return DECODERS.register(name)


@dataclass(frozen=True)
class Prediction:
    """What a model says of one file or array: a row for each sample, or for each point of a scan.

    A point that is not finite has the label -1, and NaN for the rest. So has a sample or point with
    a category that training never saw.

    Attributes:
        arrays: all that the decoder gave, by name. `prediction[name]` gives one.

    >>> Prediction({"labels": np.array([2, 0])}).labels
    array([2, 0])
    """

    arrays: Mapping[str, Array]

    def __getitem__(self, name: str) -> Array:
        return self.arrays[name]

    @property
    def labels(self) -> Any:
        """`[rows]` numbers of classes, which index `Predictor.classes`; None without classes."""
        return self.arrays.get("labels")

    @property
    def probabilities(self) -> Any:
        """`[rows, classes]`; None without classes."""
        return self.arrays.get("probabilities")

    @property
    def values(self) -> Any:
        """`[rows, targets]` in the targets' units; None unless the model has real targets."""
        return self.arrays.get("values")


@dataclass(frozen=True)
class Decoder:
    """The base of decoders. A subclass is a frozen dataclass that defines `decode`.

    Attributes:
        names: of the classes or targets.
        per_point: whether there is a row for each point, and not for each sample.
    """

    names: Sequence[str] = ()
    per_point: bool = False

    def decode(self, outputs: Tensor) -> dict[str, Tensor]:
        """Named tensors with a row for each of the outputs'.

        Args:
            outputs: `[rows, width]` from the network, averaged over any votes.
        """
        raise NotImplementedError

    def table_columns(self, prediction: Prediction) -> dict[str, Array]:
        """What `predict` writes for samples: `[rows]` for each heading.

        Args:
            prediction: of one file.
        """
        columns = {}
        for key, array in prediction.arrays.items():
            parts = array.reshape(len(array), np.prod(array.shape[1:], dtype=int)).T
            names = self.names if len(parts) == len(self.names) else range(len(parts))
            for name, part in zip(names, parts, strict=True):
                heading = key if array.ndim == 1 else f"{key}_{name}"
                columns[str(name) if key == "values" and array.ndim > 1 else heading] = part
        return columns

    def point_fields(self, prediction: Prediction) -> dict[str, Array]:
        """What `predict` adds to a scan: `[points]` numbers for each new field.

        Args:
            prediction: of one file.
        """
        return {f"predicted_{k}": column for k, column in self.table_columns(prediction).items()}


@register_decoder("classes")
@dataclass(frozen=True)
class ClassDecoder(Decoder):
    """Logits become `labels` and `probabilities`.

    >>> ClassDecoder(["cat", "dog"]).decode(torch.tensor([[0.0, 0.0], [0.0, 99.0]]))["labels"]
    tensor([0, 1])
    """

    def decode(self, outputs: Tensor) -> dict[str, Tensor]:
        return {"labels": outputs.argmax(1), "probabilities": outputs.softmax(1)}

    def table_columns(self, prediction: Prediction) -> dict[str, Array]:
        shares = prediction.probabilities
        return {
            "label": np.array([*self.names, ""], object)[prediction.labels],  # -1 is no label
            "confidence": shares.max(axis=1),
            **{f"p_{name}": share for name, share in zip(self.names, shares.T, strict=True)},
        }

    def point_fields(self, prediction: Prediction) -> dict[str, Array]:
        confidence = np.nan_to_num(prediction.probabilities.max(axis=1)).astype(np.float32)
        return {"prediction": prediction.labels.astype(np.int16), "confidence": confidence}


@register_decoder("values")
@dataclass(frozen=True)
class ValueDecoder(Decoder):
    """Standardised outputs become `values` in the targets' units, as float64.

    Attributes:
        mean, std: of each target in the training data. By default 0 and 1.

    >>> ValueDecoder(["mass"], mean=[10.0], std=[2.0]).decode(torch.tensor([[1.5]]))
    {'values': tensor([[13.]], dtype=torch.float64)}
    """

    mean: Sequence[float] | None = None
    std: Sequence[float] | None = None

    def decode(self, outputs: Tensor) -> dict[str, Tensor]:
        # float32 would lose a small spread around a large mean.
        outputs = outputs if outputs.is_mps else outputs.double()
        mean, std = self._scale(outputs)
        return {"values": outputs * std + mean}

    def standardise(self, values: Tensor) -> Tensor:
        """The outputs that `decode` would turn into these values.

        Args:
            values: `[rows, targets]` in the targets' units.
        """
        mean, std = self._scale(values)
        return (values - mean) / std

    def _scale(self, like: Tensor) -> tuple[Tensor, Tensor]:
        return constant_like(like, self.mean or [0]), constant_like(like, self.std or [1])


def saved_decoder(description: Mapping[str, Any], labels_points: bool, trust: bool) -> Any:
    """A model's decoder, or None if it has none, as a VAE has not.

    Older files, and those of a user's own LightningModule, name only their classes.
    """
    if description["decoder"]:
        return DECODERS.build(description["decoder"], trust)
    if description["task"] == "vae" or not description["classes"]:
        return None
    per_point = labels_points or description["task"] == "segmentation"
    return ClassDecoder(description["classes"], per_point)


def mean_of_votes(votes: Sequence[Tensor]) -> Tensor:
    wide = [vote if vote.dtype == torch.float64 else vote.float() for vote in votes]
    return wide[0] if len(wide) == 1 else torch.stack(wide).mean(0)
