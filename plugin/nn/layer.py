"""What all layers share."""

from collections.abc import Callable
from typing import Any, ClassVar, Literal, TypeVar

from torch import Tensor, nn

from sparselight.ops import SparseTensor

from .windows import Window

# A SparseTensor, a dense `[batch, channels, *size]` tensor, a dense `[batch, channels]` one,
# or the list that `Branches` gives.
Kind = Literal["sparse", "grid", "vector", "list"]
Value = TypeVar("Value", SparseTensor, Tensor)


class Layer(nn.Module):
    """A module that describes itself to the builder, and puts its name to a bad input's error."""

    takes: ClassVar[tuple[Kind, ...]] = ("sparse", "grid", "vector")
    gives: ClassVar[Kind | None] = None  # None: what it took

    def windows(self, dim: int) -> list[Window] | None:
        """How the layer resamples the grid, in order; None if that cannot be told."""
        return []

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        try:
            return super().__call__(*args, **kwargs)
        except (ValueError, TypeError) as error:
            _name_layer(error, self)
            raise


class SparseLayer(Layer):
    takes = ("sparse",)
    gives: ClassVar[Kind | None] = "sparse"


def _name_layer(error: Exception, caller: nn.Module) -> None:
    """Start the message with the failed layer's path from `caller`; outer callers lengthen it."""
    layer, message = vars(error).setdefault("_failure", (caller, str(error)))
    path = next((name for name, module in caller.named_modules() if module is layer), "")
    label = f"{type(layer).__name__}({layer.extra_repr()})"
    error.args = (f"layer {path}, {label}: {message}" if path else f"{label}: {message}",)


def features_of(x: SparseTensor | Tensor) -> Tensor:
    """The tensor whose axis 1 holds the channels."""
    if isinstance(x, SparseTensor):
        return x.features
    if not isinstance(x, Tensor):
        raise TypeError(f"expected a SparseTensor or a Tensor, got {type(x).__name__}")
    return x


def map_features(x: Value, function: Callable[[Tensor], Tensor]) -> Value:
    result = function(features_of(x))
    return x.with_features(result) if isinstance(x, SparseTensor) else result


def check_input(features: Tensor, channels: int, parameter: Tensor | None = None) -> None:
    if features.dim() < 2 or features.shape[1] != channels:
        raise ValueError(
            f"expected {channels} input channels on axis 1, got shape {list(features.shape)}"
        )
    if parameter is not None and parameter.device != features.device:
        raise ValueError(f"the weight is on {parameter.device}, but the input on {features.device}")
