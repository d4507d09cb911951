"""Running a network on a batch, so that it gives a row for each sample or for each point."""

from collections.abc import Callable
from typing import Any, cast

import torch
from torch import Tensor, nn

from sparselight.ops import SparseTensor, global_avg_pool
from sparselight.ops.selection import gather_rows

from ..nn import VAE, Sequential
from ..nn.torch_modules import is_adapter
from ..utils.errors import ConfigError


def outputs_of_votes(
    network: Callable[[Any], Any], inputs: Any, inverse: Any, per_point: bool
) -> list[Tensor]:
    """`[rows, width]` for each vote. `inputs` and `inverse` are lists if there are several."""
    copies = inputs if isinstance(inputs, list) else [inputs]
    if not per_point:
        return [_sample_rows(network(copy)) for copy in copies]
    inverses = inverse if isinstance(inverse, list) else [inverse] * len(copies)
    return [_point_rows(network(x), x, rows) for x, rows in zip(copies, inverses, strict=True)]


def features_before_head(network: nn.Module, per_point: bool) -> Callable[[Any], Any]:
    """A function that gives the input of the network's head in place of its output.

    The head is the last layer with parameters. A VAE gives the mean of its latent vector.
    """
    if isinstance(network, VAE):
        return lambda inputs: network.encoder(inputs).chunk(2, dim=1)[0]
    head, before = network, list[nn.Module]()
    while type(head) in (Sequential, nn.Sequential) and list(head.parameters()):
        layers = list(cast(nn.Sequential, head))
        place = max(place for place, layer in enumerate(layers) if list(layer.parameters()))
        head, before = layers[place], before + layers[:place]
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


def _point_rows(output: Any, inputs: SparseTensor, inverse: Tensor) -> Tensor:
    on_same_sites = isinstance(output, SparseTensor) and (
        output.coords is inputs.coords or torch.equal(output.coords, inputs.coords)
    )
    if not on_same_sites:
        raise ValueError(
            "a target for each point needs outputs at each of the input's sites; "
            "choose a network that returns to them, such as network=unet"
        )
    return gather_rows(output.features, inverse)
