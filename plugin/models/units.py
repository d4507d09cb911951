"""The last layer of a regression model, from standardised outputs to the targets' units."""

from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor, nn

from ..nn import Layer, Sequential
from ..nn.heads import MAIN
from ..nn.layer import map_features

Saved = Mapping[str, Any]  # a decoder, as a model file has it


class ToUnits(Layer):
    """`output * std + mean` for each head of real values. It has no state to save.

    Args:
        decoders: of those heads, with the task's own as `MAIN`.
        others: the names of all further heads.
        voxel_size: in which the outputs measure vectors; None leaves those in voxels.
    """

    def __init__(
        self, decoders: Mapping[str, Saved], others: Sequence[str], voxel_size: Any
    ) -> None:
        super().__init__()
        self.decoders, self._others = dict(decoders), list(others)
        self._scales = {
            name: (own["mean"], scales_on_grid(own, voxel_size)) for name, own in decoders.items()
        }

    def forward(self, x: Any) -> Any:
        if not isinstance(x, Mapping):
            return self._scaled(MAIN, x)
        return {name: self._scaled(name if name in self._others else MAIN, x[name]) for name in x}

    def _scaled(self, head: str, output: Any) -> Any:
        def scale(rows: Tensor) -> Tensor:
            rows = rows if rows.element_size() >= 4 else rows.float()
            mean, std = map(rows.new_tensor, self._scales[head])
            return rows * std + mean

        return map_features(output, scale) if head in self._scales else output


def scales_on_grid(decoder: Saved, voxel_size: Any) -> list[float]:
    """Give the factor of each output, for input that no transform has turned."""
    scales = list(decoder["std"])
    for start, stop in decoder.get("vectors") or ():
        sides = voxel_size if isinstance(voxel_size, list) else [voxel_size or 1] * (stop - start)
        for column, side in zip(range(start, stop), sides, strict=True):
            scales[column] *= decoder["gain"] * side
    return scales


def voxel_size_of(description: Mapping[str, Any]) -> Any:
    """A model's voxel, or None if its encoder fits each sample to the grid."""
    settings = (description["encoding"] or {}).get("settings") or {}
    return (settings.get("encoder") or {}).get("voxel_size")


def with_units(network: nn.Module, description: Mapping[str, Any]) -> nn.Module:
    """Append `ToUnits` to a model's network, if any head gives real values."""
    others = description["heads"] or {}
    decoders = {
        name: own
        for name, own in {MAIN: description["decoder"], **others}.items()
        if own and own.get("mean") is not None and own.get("std") is not None
    }
    if not decoders:
        return network
    if type(network) is not Sequential:
        network = Sequential(network)
    network.add_module("to_units", ToUnits(decoders, list(others), voxel_size_of(description)))
    return network


def take_units(network: nn.Module) -> dict[str, Saved]:
    """Remove the layer that `with_units` appended, and give its decoders by head."""
    units = getattr(network, "to_units", None)
    if not isinstance(units, ToUnits):
        return {}
    del network.to_units
    return units.decoders
