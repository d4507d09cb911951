"""From what a network gives for a batch to a row for each sample or point, head by head."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from sparselight.ops import SparseTensor, global_avg_pool
from sparselight.ops.selection import gather_rows

from ..nn import VAE, Sequential
from ..nn.heads import MAIN, head_path
from ..nn.torch_modules import is_adapter
from ..utils.errors import ConfigError
from .decoders import Decoder

EACH_SITE = slice(None)


def each_vote(part: Any) -> list[Any]:
    """Make a list of a batch's `inputs` or `inverse`, which are one only if there are votes."""
    return part if isinstance(part, list) else [part]


def by_head(output: Any, others: Collection[str], main: str | None = None) -> dict[str, Any]:
    """Name a network's outputs: `MAIN` for the task's own, and the `others` as they are called.

    The task's own is the one called `main`, or else the only one that is not among the others.
    """
    if not isinstance(output, Mapping):
        if others or main:
            raise ValueError(
                f"the task has the head {next(iter(others), main)}, but the network gives one "
                "output; end it with a step named head, or with `heads`, or return a mapping"
            )
        return {MAIN: output}
    if missing := [name for name in (*others, main) if name and name not in output]:
        raise ValueError(f"the network has the heads {list(output)}, but no {missing[0]}")
    own = [main] if main else [name for name in output if name not in others]
    if len(own) != 1:
        raise ValueError(
            f"the network has the heads {list(output)}, of which task.heads has {list(others)}. "
            "One must be left for the task itself, or task.head must name it"
        )
    return {MAIN: output[own[0]]} | {name: output[name] for name in others}


class Views:
    """The views of one batch, one for each vote, and how their outputs line up with its rows.

    Args:
        inputs, inverse: as a `TargetBatch` has them. With `EACH_SITE` as the inverse, a head for
            points gives a row for each site.
        from_grid: as its `Vectors` have it, if it has any.
    """

    def __init__(self, inputs: Any, inverse: Any, from_grid: Tensor | None = None) -> None:
        self.inputs = each_vote(inputs)
        self._inverses = inverse if isinstance(inverse, list) else [inverse] * len(self.inputs)
        self._from_grid = from_grid

    def rows(
        self, outputs: Sequence[Any], per_point: bool, decoder: Decoder | None
    ) -> list[Tensor]:
        """Give one head's `[rows, width]` for each vote, with vectors in the data's axes."""
        if per_point:
            votes = list(map(_point_rows, outputs, self.inputs, self._inverses))
        else:
            votes = list(map(_sample_rows, outputs))
        if decoder is None or not decoder.has_vectors:
            return votes
        return [
            decoder.turned(rows, partial(self.to_data_axes, per_point=per_point, vote=vote))
            for vote, rows in enumerate(votes)
        ]

    def samples_of_points(self, vote: int = 0) -> Tensor:
        """Give the number of each point's sample."""
        samples: Tensor = self.inputs[vote].coords[self._inverses[vote], 0]
        return samples

    def to_data_axes(self, vectors: Tensor, per_point: bool, vote: int = 0) -> Tensor:
        """Take `[rows, D]` vectors from a vote's grid back into the data's axes and units."""
        if self._from_grid is None:
            return vectors
        vectors = vectors if vectors.element_size() >= 4 else vectors.float()
        matrices = self._from_grid[vote].to(vectors)
        if per_point:
            matrices = matrices[self.samples_of_points(vote)]
        return (matrices * vectors[:, None]).sum(2)  # autocast would round a matrix product


def features_before_head(network: nn.Module, per_point: bool) -> Callable[[Any], Any]:
    """Make a function that gives the input of the network's head in place of its output.

    A VAE gives the mean of its latent vector.
    """
    if isinstance(network, VAE):
        return lambda inputs: network.encoder(inputs).chunk(2, dim=1)[0]
    head, before = network, list[nn.Module]()
    for name in filter(None, (head_path(network) or "").split(".")):
        if type(head) not in (Sequential, nn.Sequential):
            break
        layers: dict[str, Any] = head._modules  # unlike `children`, it keeps a layer used twice
        before += list(layers.values())[: list(layers).index(name)]
        head = layers[name]
    if head is network:
        raise ConfigError("embed needs a network that is a sequence of layers")
    if is_adapter(head):  # a whole model, whose input would be given back
        raise ConfigError(
            "embed cannot find the head in another library's model; use network.after"
        )
    body = Sequential(*before)

    def features(inputs: Any) -> Any:
        x = body(inputs)
        if per_point:
            return x
        # A head that comes before the global pool sees a grid, which is pooled here.
        if isinstance(x, SparseTensor):
            return global_avg_pool(x)
        return x.flatten(2).mean(2) if x.dim() > 2 else x

    return features


def _sample_rows(output: Any) -> Tensor:
    if not isinstance(output, Tensor):
        raise ValueError(
            "a target for each sample needs outputs of shape [samples, width], but the network "
            "gave a row for each site; choose one that ends with a global pool, such as network=vgg"
        )
    return output


def _point_rows(output: Any, inputs: SparseTensor, inverse: Tensor | slice) -> Tensor:
    on_same_sites = isinstance(output, SparseTensor) and (
        output.coords is inputs.coords or torch.equal(output.coords, inputs.coords)
    )
    if not on_same_sites:
        raise ValueError(
            "a target for each point needs outputs at each of the input's sites; "
            "choose a network that returns to them, such as network=unet"
        )
    features: Tensor = output.features
    return features[inverse] if isinstance(inverse, slice) else gather_rows(features, inverse)
