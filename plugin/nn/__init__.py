"""Layers for sparse tensors."""

from .activation import ELU, GELU, SELU, LeakyReLU, ReLU, Sigmoid, SiLU, Tanh
from .containers import Branches, Concat, Repeat, Residual, Sequential, Sum, UNet
from .conversion import Flatten, FromDense, ToDense
from .convolution import Conv, ConvTranspose, SubmanifoldConv
from .normalization import BatchNorm
from .pointwise import Dropout, Identity, Linear, OnFeatures
from .pooling import AvgPool, GlobalAvgPool, GlobalMaxPool, MaxPool

__all__ = [
    "ELU",
    "GELU",
    "SELU",
    "AvgPool",
    "BatchNorm",
    "Branches",
    "Concat",
    "Conv",
    "ConvTranspose",
    "Dropout",
    "Flatten",
    "FromDense",
    "GlobalAvgPool",
    "GlobalMaxPool",
    "Identity",
    "LeakyReLU",
    "Linear",
    "MaxPool",
    "OnFeatures",
    "ReLU",
    "Repeat",
    "Residual",
    "Sequential",
    "SiLU",
    "Sigmoid",
    "SubmanifoldConv",
    "Sum",
    "Tanh",
    "ToDense",
    "UNet",
]
