"""The names that a spec can use for layers."""

import re
from collections.abc import Callable
from importlib.metadata import entry_points
from typing import TypeVar

from torch.nn import Module

from .. import nn
from ..nn.normalization import BatchedLocalResponseNorm

ENTRY_POINT_GROUP = "sparselight.layers"
MODIFIERS = ("repeat", "shared", "each", "name", "when")
STRUCTURE_NAMES = (
    "sequential",
    "residual",
    "concat",
    "add",
    "branches",
    "join",
    "union",
    "on_features",
    "unet",
    "vae",
)

Factory = Callable[..., Module]
F = TypeVar("F", bound=Factory)

BUILT_IN: dict[str, Factory] = {
    "submanifold_conv": nn.SubmanifoldConv,
    "depthwise_conv": nn.DepthwiseConv,
    "conv": nn.Conv,
    "conv_transpose": nn.ConvTranspose,
    "max_pool": nn.MaxPool,
    "avg_pool": nn.AvgPool,
    "unpool": nn.Unpool,
    "global_avg_pool": nn.GlobalAvgPool,
    "global_max_pool": nn.GlobalMaxPool,
    "batch_norm": nn.BatchNorm,
    "batch_norm_relu": nn.BatchNormReLU,
    "batch_norm_leaky_relu": nn.BatchNormLeakyReLU,
    "batch_norm_in_tensor": nn.BatchNormInTensor,
    "layer_norm": nn.LayerNorm,
    "group_norm": nn.GroupNorm,
    "local_response_norm": BatchedLocalResponseNorm,
    "linear": nn.Linear,
    "network_in_network": nn.NetworkInNetwork,
    "affine_relu_linear": nn.AffineReLULinear,
    "densenet_block": nn.DenseNetBlock,
    "squeeze_excite": nn.SqueezeExcite,
    "prune": nn.Prune,
    "interpolate": nn.Interpolate,
    "drop_channels": nn.DropChannels,
    "dropout": nn.Dropout,
    "batchwise_dropout": nn.BatchwiseDropout,
    "stop_gradient": nn.StopGradient,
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
    "unflatten": nn.Unflatten,
    "dense_conv": nn.DenseConv,
    "dense_conv_transpose": nn.DenseConvTranspose,
    "dense_max_pool": nn.DenseMaxPool,
    "dense_avg_pool": nn.DenseAvgPool,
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


def find_layer(name: str, may_import: bool) -> Factory | None:
    if name not in BUILT_IN and name not in _users:
        for entry in entry_points(group=ENTRY_POINT_GROUP, name=name):
            if not may_import:
                raise untrusted(entry.value)
            try:
                _users.setdefault(name, entry.load())
            except (ImportError, AttributeError) as error:
                raise ValueError(f"cannot load {name!r} from {entry.value}: {error}") from error
    return BUILT_IN.get(name) or _users.get(name)


def untrusted(target: object) -> ValueError:
    return ValueError(f"it would import and run {target}; if you trust the file, set trust to true")


def layer_names() -> list[str]:
    return [*STRUCTURE_NAMES, *BUILT_IN, *_users, *entry_points(group=ENTRY_POINT_GROUP).names]


def _origin(factory: Factory) -> tuple[object, object]:
    return getattr(factory, "__module__", None), getattr(factory, "__qualname__", factory)
