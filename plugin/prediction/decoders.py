"""From a network's outputs to predictions. A task chooses a decoder, and its model records it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sparselight.datamodules.core.samples import Array

from ..nn.heads import MAIN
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
        arrays: all that the decoder gave, by name. `prediction[name]` gives one. Those of a
            further head are named `HEAD/name`.
        objects: for a model that finds objects, their table: `[objects]` values for each heading.

    >>> Prediction({"labels": np.array([2, 0])}).labels
    array([2, 0])
    """

    arrays: Mapping[str, Array]
    objects: Mapping[str, Array] | None = None

    def __getitem__(self, name: str) -> Array:
        return self.arrays[name]

    @property
    def heads(self) -> dict[str, "Prediction"]:
        """The prediction of each of the model's further heads, by name."""
        names = dict.fromkeys(key.partition("/")[0] for key in self.arrays if "/" in key)
        return {name: self.of_head(name) for name in names}

    def of_head(self, head: str) -> "Prediction":
        """The arrays of one head alone.

        Args:
            head: its name, or `main` for the task's own.
        """
        keys = {key.rpartition("/")[2]: None for key in self.arrays}
        named = {key: self.arrays.get(head_key(head, key)) for key in keys}
        return Prediction({key: array for key, array in named.items() if array is not None})

    @property
    def labels(self) -> Any:
        """`[rows]` numbers of classes, which index `Predictor.classes`; None without classes."""
        return self.arrays.get("labels")

    @property
    def probabilities(self) -> Any:
        """`[rows, classes]`; None without classes."""
        return self.arrays.get("probabilities")

    @property
    def instances(self) -> Any:
        """`[points]` numbers of objects from 1, and 0 for none; None for a model without."""
        return self.arrays.get("instances")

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

    @property
    def has_vectors(self) -> bool:
        """Whether some outputs are vectors on the grid, which `turned` must take off it."""
        return False

    def turned(self, outputs: Tensor, turn: Callable[[Tensor], Tensor]) -> Tensor:
        """The outputs of one vote with their vectors in the data's axes, ready for `decode`.

        Args:
            outputs: `[rows, width]` from the network.
            turn: takes `[rows, D]` vectors in voxels to the data's axes and units.
        """
        return outputs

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
        probabilities = prediction.probabilities
        return {
            "label": np.array([*self.names, ""], object)[prediction.labels],  # -1 is no label
            "confidence": probabilities.max(axis=1),
            **{f"p_{name}": own for name, own in zip(self.names, probabilities.T, strict=True)},
        }

    def point_fields(self, prediction: Prediction) -> dict[str, Array]:
        # Torch takes a tenth of NumPy's time for the maxima of short rows.
        confidence = torch.tensor(prediction.probabilities).amax(1).nan_to_num().float().numpy()
        return {"prediction": prediction.labels.astype(np.int16), "confidence": confidence}


@register_decoder("values")
@dataclass(frozen=True)
class ValueDecoder(Decoder):
    """Standardised outputs become `values` in the targets' units, as float64.

    Attributes:
        mean, std: of each target in the training data. By default 0 and 1.
        vectors: the `[start, stop]` of the columns of each target that is `Vectors`.
        gain: about the voxels in a unit of the data. It keeps the outputs for vectors near 1.

    >>> ValueDecoder(["mass"], mean=[10.0], std=[2.0]).decode(torch.tensor([[1.5]]))
    {'values': tensor([[13.]], dtype=torch.float64)}
    """

    mean: Sequence[float] | None = None
    std: Sequence[float] | None = None
    vectors: Sequence[Sequence[int]] = ()
    gain: float = 1.0

    @property
    def has_vectors(self) -> bool:
        return bool(self.vectors)

    def turned(self, outputs: Tensor, turn: Callable[[Tensor], Tensor]) -> Tensor:
        turned = mean_of_votes([outputs]).clone()
        for start, stop in self.vectors:
            turned[:, start:stop] = self.gain * turn(outputs[:, start:stop])
        return turned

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


def head_key(head: str, key: str) -> str:
    """The key in a `Prediction` of one of a head's arrays."""
    return key if head == MAIN else f"{head}/{key}"


def mean_of_votes(votes: Sequence[Tensor]) -> Tensor:
    wide = [vote if vote.dtype == torch.float64 else vote.float() for vote in votes]
    return wide[0] if len(wide) == 1 else torch.stack(wide).mean(0)
