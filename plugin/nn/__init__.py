"""Layers for sparse tensors."""

from .activation import ELU, GELU, SELU, LeakyReLU, ReLU, Sigmoid, SiLU, Tanh
from .attention import Attention
from .autoencoder import VAE
from .batch_builder import BatchBuilder
from .blocks import DenseNetBlock, SqueezeExcite
from .containers import Add, Branches, Concat, Join, Repeat, Residual, Sequential, Sum, UNet, Union
from .conversion import Flatten, FromDense, ToDense, Unflatten
from .convolution import Conv, ConvTranspose, DepthwiseConv, SubmanifoldConv
from .dense import DenseAvgPool, DenseConv, DenseConvTranspose, DenseMaxPool
from .heads import Heads
from .initialization import initialize
from .layer import Layer
from .normalization import (
    BatchNorm,
    BatchNormInTensor,
    BatchNormLeakyReLU,
    BatchNormReLU,
    GroupNorm,
    LayerNorm,
    LocalResponseNorm,
)
from .pointwise import (
    AffineReLULinear,
    BatchwiseDropout,
    DropChannels,
    Dropout,
    DropPath,
    Identity,
    Linear,
    NetworkInNetwork,
    OnFeatures,
    StopGradient,
)
from .pooling import AvgPool, GlobalAvgPool, GlobalMaxPool, MaxPool, Unpool
from .selection import Interpolate, Prune
from .spconv_weights import weight_from_spconv
from .torch_batch_norm import apply_batch_norm

__all__ = [
    "ELU",
    "GELU",
    "SELU",
    "VAE",
    "Add",
    "AffineReLULinear",
    "Attention",
    "AvgPool",
    "BatchBuilder",
    "BatchNorm",
    "BatchNormInTensor",
    "BatchNormLeakyReLU",
    "BatchNormReLU",
    "BatchwiseDropout",
    "Branches",
    "Concat",
    "Conv",
    "ConvTranspose",
    "DenseAvgPool",
    "DenseConv",
    "DenseConvTranspose",
    "DenseMaxPool",
    "DenseNetBlock",
    "DepthwiseConv",
    "DropChannels",
    "DropPath",
    "Dropout",
    "Flatten",
    "FromDense",
    "GlobalAvgPool",
    "GlobalMaxPool",
    "GroupNorm",
    "Heads",
    "Identity",
    "Interpolate",
    "Join",
    "Layer",
    "LayerNorm",
    "LeakyReLU",
    "Linear",
    "LocalResponseNorm",
    "MaxPool",
    "NetworkInNetwork",
    "OnFeatures",
    "Prune",
    "ReLU",
    "Repeat",
    "Residual",
    "Sequential",
    "SiLU",
    "Sigmoid",
    "SqueezeExcite",
    "StopGradient",
    "SubmanifoldConv",
    "Sum",
    "Tanh",
    "ToDense",
    "UNet",
    "Unflatten",
    "Union",
    "Unpool",
    "apply_batch_norm",
    "initialize",
    "weight_from_spconv",
]
