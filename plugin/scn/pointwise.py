"""SparseConvNet's site-preserving layers."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from sparselight import ops
from sparselight.ops.dispatch import eager
from sparselight.ops.geometry import whole_number

from ..nn.layer import check_input
from .counters import count
from .tensor import Module, SparseConvNetTensor


class Pointwise(Module):
    @eager
    def forward(self, input: SparseConvNetTensor) -> SparseConvNetTensor:
        if not isinstance(input, SparseConvNetTensor):
            raise TypeError(f"expected a SparseConvNetTensor, got {type(input).__name__}")
        return SparseConvNetTensor(self._map(input.features), input.metadata, input.spatial_size)

    def _map(self, features: Tensor, /) -> Tensor:
        raise NotImplementedError


class BatchNormalization(Pointwise):
    """`momentum` is the share that the running statistics keep: one minus torch's."""

    running_mean: Tensor
    running_var: Tensor

    def __init__(
        self,
        nPlanes: int,
        eps: float = 1e-4,
        momentum: float = 0.99,
        affine: bool = True,
        leakiness: float = 1,
    ) -> None:
        super().__init__()
        self.nPlanes = whole_number("nPlanes", nPlanes)
        self.eps, self.momentum, self.affine, self.leakiness = eps, momentum, affine, leakiness
        self.register_buffer("running_mean", torch.zeros(nPlanes))
        self.register_buffer("running_var", torch.ones(nPlanes))
        self.weight = nn.Parameter(torch.ones(nPlanes)) if affine else None
        self.bias = nn.Parameter(torch.zeros(nPlanes)) if affine else None

    def _map(self, features: Tensor) -> Tensor:
        state = (self.running_mean, self.running_var, self.weight, self.bias)
        settings = (self.training, 1 - self.momentum, self.eps)
        return ops.batch_norm(features, *state, *settings, negative_slope=self.leakiness)

    def extra_repr(self) -> str:
        return f"{self.nPlanes}, leakiness={self.leakiness}"


class BatchNormReLU(BatchNormalization):
    def __init__(self, nPlanes: int, eps: float = 1e-4, momentum: float = 0.99) -> None:
        super().__init__(nPlanes, eps, momentum, leakiness=0)


class BatchNormLeakyReLU(BatchNormalization):
    def __init__(
        self, nPlanes: int, eps: float = 1e-4, momentum: float = 0.99, leakiness: float = 0.333
    ) -> None:
        super().__init__(nPlanes, eps, momentum, leakiness=leakiness)


class NetworkInNetwork(Pointwise):
    """The weight is `[nIn, nOut]`."""

    def __init__(self, nIn: int, nOut: int, bias: bool) -> None:
        super().__init__()
        self.nIn, self.nOut = whole_number("nIn", nIn), whole_number("nOut", nOut)
        self.weight = nn.Parameter(torch.empty(nIn, nOut).normal_(0, math.sqrt(2 / nIn)))
        self.bias = nn.Parameter(torch.zeros(nOut)) if bias else None

    def _map(self, features: Tensor) -> Tensor:
        check_input(features, self.nIn, self.weight)
        count(len(features) * self.nIn * self.nOut, len(features) * self.nOut)
        return functional.linear(features, self.weight.T, self.bias)

    def extra_repr(self) -> str:
        return f"{self.nIn}, {self.nOut}"


class Dropout(Pointwise):
    """Training does not rescale; evaluation multiplies by `1 - p`."""

    def __init__(self, p: float = 0.5) -> None:
        super().__init__()
        if not 0 <= p <= 1:
            raise ValueError(f"p must be from 0 to 1, got {p}")
        self.p = p

    def _map(self, features: Tensor) -> Tensor:
        keep = 1 - self.p
        return features * (self._blank_mask(features).bernoulli_(keep) if self.training else keep)

    def _blank_mask(self, features: Tensor) -> Tensor:
        return torch.empty_like(features)


class BatchwiseDropout(Dropout):
    """One mask over the channels serves the whole batch."""

    def _blank_mask(self, features: Tensor) -> Tensor:
        return features.new_empty(features.shape[1])


class LeakyReLU(Pointwise):
    def __init__(self, leak: float = 1 / 3) -> None:
        super().__init__()
        self.leak = leak

    def _map(self, features: Tensor) -> Tensor:
        return functional.leaky_relu(features, self.leak)


class ReLU(Pointwise):
    _map = staticmethod(torch.relu)


class Tanh(Pointwise):
    _map = staticmethod(torch.tanh)


class Sigmoid(Pointwise):
    _map = staticmethod(torch.sigmoid)


class ELU(Pointwise):
    _map = staticmethod(functional.elu)


class SELU(Pointwise):
    _map = staticmethod(functional.selu)


class Identity(Module):
    def forward(self, input: object) -> object:
        return input
