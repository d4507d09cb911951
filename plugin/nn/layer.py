"""What all layers share."""

from collections.abc import Callable
from typing import Any, ClassVar, Literal, TypeVar

from torch import Tensor, nn

from sparselight.ops import SparseTensor

from .windows import Window, windows_of

# A SparseTensor, a dense `[batch, channels, *size]` tensor, a dense `[batch, channels]` one,
# the list that `Branches` gives, or the mapping that `Heads` gives.
Kind = Literal["sparse", "grid", "vector", "list", "mapping"]
# Plans a module on some sites, and gives those of its output; None if they cannot be known.
Follow = Callable[[nn.Module, SparseTensor | None], SparseTensor | None]
# What `lowering.py` may assume of one of our layers.
Role = Literal[
    "container",  # `_add_steps` describes all that it does
    "convolution",  # a sparse one, along its `_route`
    "norm",  # batch norm
    "activation",  # a leaky ReLU with the slope `negative_slope`, or else 0
    "allocating",  # its output is new memory, which may be overwritten
    "identity",
    "dropout",  # the identity in evaluation
]
ROLES: dict[type, Role] = {}
Value = TypeVar("Value", SparseTensor, Tensor)


class Layer(nn.Module):
    """The base class for a layer of your own: a torch module that describes itself.

    Any `torch.nn.Module` works in a network. With `takes`, `gives` and `windows`, `build_network`
    can also refuse a misplaced layer, and follow the grid's size through it, before anything runs.
    A `ValueError` or `TypeError` raised in a call gets the layer's path and class at the start of
    its message.

    A value is of one of five kinds: `"sparse"`, a `SparseTensor`; `"grid"`, a dense
    `[batch, channels, *size]`; `"vector"`, a dense `[batch, channels]`; `"list"`, the output of
    `Branches`; or `"mapping"`, that of `Heads`.

    A layer that changes the width has an `out_channels` attribute or argument. One that changes the
    grid's size, itself or through a child, must override `windows`.

    Attributes:
        takes: the kinds of input that the layer accepts. By default the first three.
        gives: the kind of its output. None, the default, means the kind that it took.

    >>> import sparselight as sl
    >>> class MinPool(sl.nn.Layer):
    ...     takes = ("sparse",)
    ...     gives = "sparse"
    ...
    ...     def __init__(self, kernel_size: int):
    ...         super().__init__()
    ...         self.pool = sl.nn.MaxPool(kernel_size)
    ...
    ...     def forward(self, x):
    ...         y = self.pool(x.with_features(-x.features))
    ...         return y.with_features(-y.features)
    ...
    ...     def windows(self, dim):
    ...         return self.pool.windows(dim)
    >>> x = sl.SparseTensor.from_dense(torch.tensor([[[1.0, 3.0, 0.0, -2.0]]]))
    >>> MinPool(2)(x).to_dense()
    tensor([[[ 1., -2.]]])
    >>> sl.nn.Sequential(MinPool(2), MinPool(2)).input_size(5)
    (20,)
    """

    takes: ClassVar[tuple[Kind, ...]] = ("sparse", "grid", "vector")
    gives: ClassVar[Kind | None] = None
    _role: ClassVar[Role | None] = None

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        # A user's subclass may do anything, so it has no role and is always called.
        if cls._role is not None and cls.__module__.startswith("sparselight.nn."):
            ROLES[cls] = cls._role

    def windows(self, dim: int) -> list[Window] | None:
        """Describe how the layer changes the grid's size.

        To override it, join the lists of the children in the order in which they run. A layer that
        calls operators directly can return the list of the built-in layer with the same geometry,
        such as `MaxPool(3, 2).windows(dim)`.

        Args:
            dim: the number of spatial axes.

        Returns:
            An entry for each resampling of the grid. Empty, the default, if the size stays. None if
            the change is unknown: the builder then checks no sizes or strides after this layer.
        """
        return []

    def plan_sites(self, x: SparseTensor, follow: Follow) -> SparseTensor | None:
        """Build ahead of time what the layer needs of its input's sites, for `sparselight.plan`.

        Override it to fill `x.cached`, or to say in which order the children run. By default each
        child is planned on the sites of `x`, unless `windows` says that the grid changes.

        Args:
            x: a tensor on the input's sites. Its features mean nothing.
            follow: `follow(child, x)` plans a child, and gives a tensor on the sites of its output.

        Returns:
            A tensor on the output's sites, or None if the output is dense or they depend on the
            features. Planning then stops.
        """
        return plan_children(self, x, follow)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        try:
            return super().__call__(*args, **kwargs)
        except (ValueError, TypeError) as error:
            name_layer(error, self)
            raise


class SparseLayer(Layer):
    """A layer that takes and gives sparse tensors only."""

    takes = ("sparse",)
    gives: ClassVar[Kind | None] = "sparse"


def plan_children(module: nn.Module, x: SparseTensor, follow: Follow) -> SparseTensor | None:
    """Plan a module that does not say how. If its grid stays, all that it holds runs on `x`."""
    if windows_of([module], x.dim) != []:
        return None
    for child in module.children():
        follow(child, x)
    return x if getattr(module, "gives", None) in (None, "sparse") else None


def name_layer(error: Exception, caller: nn.Module) -> None:
    """Start the error's message with the failed layer's class and its path from `caller`.

    This runs for every layer that the error passes through. The innermost one records itself and
    the bare message on the error; each outer one writes the message again with a longer path.
    """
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
    """Apply `function` to a sparse tensor's features, keeping its sites, or to a dense tensor."""
    result = function(features_of(x))
    return x.with_features(result) if isinstance(x, SparseTensor) else result


def check_input(features: Tensor, channels: int, parameter: Tensor | None = None) -> None:
    """Raise unless `features` has this many channels and is on `parameter`'s device."""
    if features.dim() < 2 or features.shape[1] != channels:
        raise ValueError(
            f"expected {channels} input channels on axis 1, got shape {list(features.shape)}"
        )
    if parameter is not None and parameter.device != features.device:
        raise ValueError(f"the weight is on {parameter.device}, but the input on {features.device}")
