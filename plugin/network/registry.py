"""The names that a spec can use for layers."""

import re
from collections.abc import Callable
from importlib.metadata import entry_points
from typing import TypeVar

from torch.nn import Module

from .. import nn

ENTRY_POINT_GROUP = "sparselight.layers"
MODIFIERS = ("repeat", "shared", "each", "name", "when")
STRUCTURE_NAMES = ("sequential", "residual", "concat", "add", "unet")

Factory = Callable[..., Module]
F = TypeVar("F", bound=Factory)

BUILT_IN: dict[str, Factory] = {
    "submanifold_conv": nn.SubmanifoldConv,
    "conv": nn.Conv,
    "conv_transpose": nn.ConvTranspose,
    "max_pool": nn.MaxPool,
    "avg_pool": nn.AvgPool,
    "global_avg_pool": nn.GlobalAvgPool,
    "global_max_pool": nn.GlobalMaxPool,
    "batch_norm": nn.BatchNorm,
    "linear": nn.Linear,
    "dropout": nn.Dropout,
    "identity": nn.Identity,
    "relu": nn.ReLU,
    "leaky_relu": nn.LeakyReLU,
    "elu": nn.ELU,
    "selu": nn.SELU,
    "gelu": nn.GELU,
    "silu": nn.SiLU,
    "tanh": nn.Tanh,
    "sigmoid": nn.Sigmoid,
    "to_dense": nn.ToDense,
    "from_dense": nn.FromDense,
    "flatten": nn.Flatten,
}

_users: dict[str, Factory] = {}


def register_layer(name: str) -> Callable[[F], F]:
    """Make a module class, or a function that returns a module, a step in network specs.

    The builder passes the incoming width as `in_channels` (or `channels`), and `dim`, if the
    signature has them. A layer that changes the width has an `out_channels` argument or attribute.
    """
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z][\w.-]*", name):
        raise ValueError(f'expected a name, as in @register_layer("my_layer"); got {name!r}')

    def register(factory: F) -> F:
        # The same definition may come again: a notebook's cell is often run twice.
        redefined = _origin(_users.get(name, factory)) == _origin(factory)
        if name in (*BUILT_IN, *MODIFIERS, *STRUCTURE_NAMES) or not redefined:
            raise ValueError(f"the layer name {name!r} is already registered")
        _users[name] = factory
        return factory

    return register


def find_layer(name: str) -> Factory | None:
    if name not in BUILT_IN and name not in _users:
        for entry in entry_points(group=ENTRY_POINT_GROUP, name=name):
            try:
                _users.setdefault(name, entry.load())
            except (ImportError, AttributeError) as error:
                raise ValueError(f"cannot load {name!r} from {entry.value}: {error}") from error
    return BUILT_IN.get(name) or _users.get(name)


def layer_names() -> list[str]:
    return [*STRUCTURE_NAMES, *BUILT_IN, *_users, *entry_points(group=ENTRY_POINT_GROUP).names]


def _origin(factory: Factory) -> tuple[object, object]:
    return getattr(factory, "__module__", None), getattr(factory, "__qualname__", factory)
