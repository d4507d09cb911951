"""SparseConvNet's site-preserving layers."""

import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from sparselight import ops
from sparselight.ops.common.geometry import whole_number
from sparselight.ops.runtime.dispatch import eager

from ..nn.layer import check_input
from .averaging import Averaging
from .containers import Sequential
from .counters import count
from .tensor import Module, SparseConvNetTensor, unwrap, wrap


class Pointwise(Module):
    """A layer that changes the features and keeps the sites. Subclasses define `_map`."""

    @eager
    def forward(self, input: SparseConvNetTensor) -> SparseConvNetTensor:
        """A tensor with new features on the same sites, in the same order.

        Args:
            input: `[N, C]` features.
        """
        if not isinstance(input, SparseConvNetTensor):
            raise TypeError(f"expected a SparseConvNetTensor, got {type(input).__name__}")
        return SparseConvNetTensor(self._map(input.features), input.metadata, input.spatial_size)

    def _map(self, features: Tensor, /) -> Tensor:
        raise NotImplementedError


class BatchNormalization(Pointwise):
    """Normalises each channel over the active sites of the batch, then applies a leaky ReLU.

    Training uses the batch's statistics and updates the running ones, which evaluation uses.
    Input and output are `[N, nPlanes]` features on the same sites.

    Args:
        nPlanes: the number of channels.
        eps: added to the variance.
        momentum: the share that the running statistics keep in an update: one minus torch's.
        affine: learn a scale and a shift for each channel.
        leakiness: the activation's slope below zero: 0 is ReLU, and 1 is no activation.

    >>> from sparselight import scn
    >>> x = scn.DenseToSparse(1)(torch.tensor([[[10.0, 0.0, 30.0]]]))
    >>> scn.BatchNormalization(1, affine=False)(x).features.round().tolist()
    [[-1.0], [1.0]]
    """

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
        self.averaging = Averaging()

    def named_children(self) -> Iterator[tuple[str, nn.Module]]:
        """Yield nothing, so that conversion to `SyncBatchNorm` leaves `averaging` as it is."""
        return iter(())

    def train(self, mode: bool = True) -> "BatchNormalization":
        """Set the mode, also that of `averaging`.

        Args:
            mode: true for training, and false for evaluation.
        """
        self.averaging.train(mode)
        return super().train(mode)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        if not hasattr(self, "averaging"):  # a model that an earlier release pickled whole
            self.averaging = Averaging()

    def _map(self, features: Tensor) -> Tensor:
        share = self.averaging.share_of_batch() if self.training and len(features) > 1 else None
        return ops.batch_norm(
            features,
            self.running_mean,
            self.running_var,
            self.weight,
            self.bias,
            training=self.training,
            momentum=share or 1 - self.momentum,
            eps=self.eps,
            negative_slope=self.leakiness,
        )

    def extra_repr(self) -> str:
        return f"{self.nPlanes}, leakiness={self.leakiness}"


class BatchNormReLU(BatchNormalization):
    """`BatchNormalization` with a learned scale and shift, and then a ReLU.

    Input and output are `[N, nPlanes]` features on the same sites.

    Args:
        nPlanes: the number of channels.
        eps: added to the variance.
        momentum: the share that the running statistics keep in an update: one minus torch's.
    """

    def __init__(self, nPlanes: int, eps: float = 1e-4, momentum: float = 0.99) -> None:
        super().__init__(nPlanes, eps, momentum, leakiness=0)


class BatchNormLeakyReLU(BatchNormalization):
    """`BatchNormalization` with a learned scale and shift, and then a leaky ReLU.

    Input and output are `[N, nPlanes]` features on the same sites.

    Args:
        nPlanes: the number of channels.
        eps: added to the variance.
        momentum: the share that the running statistics keep in an update: one minus torch's.
        leakiness: the activation's slope below zero.
    """

    def __init__(
        self, nPlanes: int, eps: float = 1e-4, momentum: float = 0.99, leakiness: float = 0.333
    ) -> None:
        super().__init__(nPlanes, eps, momentum, leakiness=leakiness)


class NetworkInNetwork(Pointwise):
    """A linear layer at each site: `features @ weight + bias`, with a `[nIn, nOut]` weight.

    It takes `[N, nIn]` features to `[N, nOut]` on the same sites.

    Args:
        nIn: the number of input channels.
        nOut: the number of output channels.
        bias: learn a bias for each output channel.

    >>> from sparselight import scn
    >>> x = scn.DenseToSparse(1)(torch.ones(1, 2, 5))
    >>> scn.NetworkInNetwork(2, 3, False)(x).features.shape
    torch.Size([5, 3])
    """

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
    """Zeroes random elements of the `[N, C]` features in training; the sites stay active.

    Unlike torch's dropout, training does not rescale, and evaluation multiplies by `1 - p`.

    Args:
        p: the probability that an element is zeroed, from 0 to 1.

    >>> from sparselight import scn
    >>> x = scn.DenseToSparse(1)(torch.tensor([[[4.0]]]))
    >>> scn.Dropout(0.25).eval()(x).features
    tensor([[3.]])
    """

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
    """Zeroes random channels of the `[N, C]` features in training, the same at every site.

    One mask serves the whole batch. Training does not rescale; evaluation multiplies by `1 - p`.

    Args:
        p: the probability that a channel is zeroed, from 0 to 1.
    """

    def _blank_mask(self, features: Tensor) -> Tensor:
        return features.new_empty(features.shape[1])


class LeakyReLU(Pointwise):
    """Multiplies the negative elements of the `[N, C]` features by `leak`, and keeps the others.

    Args:
        leak: the slope below zero.

    >>> from sparselight import scn
    >>> x = scn.DenseToSparse(1)(torch.tensor([[[-4.0, 2.0]]]))
    >>> scn.LeakyReLU(0.5)(x).features.flatten()
    tensor([-2.,  2.])
    """

    def __init__(self, leak: float = 1 / 3) -> None:
        super().__init__()
        self.leak = leak

    def _map(self, features: Tensor) -> Tensor:
        return functional.leaky_relu(features, self.leak)


class ReLU(Pointwise):
    """Applies `max(x, 0)` to the `[N, C]` features. A site that becomes zero stays active."""

    _map = staticmethod(torch.relu)


class Tanh(Pointwise):
    """Applies `tanh(x)` to the `[N, C]` features."""

    _map = staticmethod(torch.tanh)


class Sigmoid(Pointwise):
    """Applies `1 / (1 + exp(-x))` to the `[N, C]` features. Inactive sites stay inactive."""

    _map = staticmethod(torch.sigmoid)


class ELU(Pointwise):
    """Applies `x` above zero and `exp(x) - 1` below it to the `[N, C]` features."""

    _map = staticmethod(functional.elu)


class SELU(Pointwise):
    """Applies torch's `selu`, an ELU scaled by fixed constants, to the `[N, C]` features."""

    _map = staticmethod(functional.selu)


def BatchNormELU(nPlanes: int, eps: float = 1e-4, momentum: float = 0.9) -> Sequential:
    """Build `Sequential(BatchNormalization, ELU)`, for `[N, nPlanes]` features.

    Args:
        nPlanes: the number of channels.
        eps: added to the variance.
        momentum: the share that the running statistics keep in an update. As in SparseConvNet,
            the default is lower than that of the other norms.
    """
    return Sequential(BatchNormalization(nPlanes, eps, momentum), ELU())


class AddCoords(Module):
    """Appends each site's coordinates to its features, scaled so that the grid spans -1 to 1.

    >>> from sparselight import scn
    >>> scn.AddCoords()(scn.DenseToSparse(1)(torch.tensor([[[7.0, 0.0, 9.0]]]))).features.tolist()
    [[7.0, -1.0], [9.0, 1.0]]
    """

    @eager
    def forward(self, input: SparseConvNetTensor) -> SparseConvNetTensor:
        """`[N, C + dimension]` features on the same sites. An axis of size 1 gives 0.

        Args:
            input: `[N, C]` features.
        """
        x, metadata = unwrap(input)
        last = torch.tensor(x.spatial_size, device=x.device) - 1
        wide = torch.promote_types(x.features.dtype, torch.float32)
        scaled = (2 * x.coords[:, 1:] - last).to(wide) / last.clamp(min=1)
        return wrap(x.with_features(torch.cat([x.features, scaled.to(x.features)], 1)), metadata)


class Identity(Module):
    """Passes its input on, for example as the shortcut of a `ConcatTable`."""

    def forward(self, input: object) -> object:
        """The input itself.

        Args:
            input: any value.
        """
        return input
