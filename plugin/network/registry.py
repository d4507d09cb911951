"""The names that a spec can use for layers."""

from collections.abc import Callable

from torch.nn import Module

from .. import nn
from ..nn.normalization import BatchedLocalResponseNorm
from ..utils.registry import F, Registry
from .structures import STRUCTURES

MODIFIERS = ("repeat", "shared", "each", "name", "when")
STRUCTURE_NAMES = tuple(STRUCTURES)

Factory = Callable[..., Module]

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

# Users' programs and stored models may have layers of their own by these names, which then win.
REPLACEABLE: dict[str, Factory] = {"attention": nn.Attention, "drop_path": nn.DropPath}

LAYERS = Registry(
    "layer", "sparselight.layers", (*BUILT_IN, *MODIFIERS, *STRUCTURE_NAMES), REPLACEABLE
)
LAYERS.entries.update(BUILT_IN)


def register_layer(name: str) -> Callable[[F], F]:
    """Make a module class, or a function that returns a module, a step in network specs.

    The builder passes the incoming width as `in_channels` (or `channels`), and `dim`, if the
    signature has them. A layer that changes the width has an `out_channels` argument or attribute.

    Args:
        name: what specs call it.
    """
    return LAYERS.register(name)


def layer_names() -> list[str]:
    return [*STRUCTURE_NAMES, *LAYERS.names()]
