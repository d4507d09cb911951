"""Attention among sites."""

import math

import torch
from torch import Tensor, nn

from sparselight.ops import SparseTensor
from sparselight.ops.attention import attend
from sparselight.ops.common.geometry import whole_number
from sparselight.ops.common.torch_internals import let_size_vary
from sparselight.ops.core.sites import Sites
from sparselight.ops.core.tensor import sites_of, unpack
from sparselight.ops.curves import CURVES, Order, order_of, positions_of
from sparselight.ops.patches import patches_of
from sparselight.ops.rotary import check_rotary_width, rotary

from ..utils.spelling import unknown
from .layer import Follow, SparseLayer, check_input
from .pointwise import Linear

_EPS = 1e-6


class Attention(SparseLayer):
    """Multi-head self-attention within patches of neighbouring sites.

    Each sample's sites are sorted along a space-filling curve and cut into *patches* of
    `patch_size` in a row. A site attends to those of its own patch, so time and memory are linear
    in the sites. A smaller sample is one short patch, and the last patch of a larger one also sees
    enough of the one before it to be full.

    A sample's result does not depend on the rest of its batch or on where it lies, apart from
    rounding. Layers on the same sites share their orders and patches.

    Args:
        channels: the width of the input and of the output.
        heads: the number of attention heads, by default 1. It must divide `channels`.
        patch_size: the sites in a patch.
        head_channels: the width of a head, in place of `heads`. It must divide `channels`.
        order: the curve, `"z"` or `"hilbert"`. `"z_swapped"` and `"hilbert_swapped"` exchange the
            first two axes. Give successive layers different ones, so that their patches overlap.
        rotary_base: if given, queries and keys are rotated by their site's coordinates, so that a
            score depends on the two sites' offset; see `sl.ops.rotary`. 100 is usual. A head then
            needs an even width, and two channels for each axis.
        qk_norm: scale each head's queries and keys to a root mean square of 1, and then by learnt
            factors. Without it, high learning rates can saturate the softmax and stall training.
        shuffle: in training, draw one of the four orders at each call, from torch's generator.
        bias: whether the linear maps `qkv` and `project` add a learnt bias.

    Shape:
        Sparse `[N, channels]` features to `[N, channels]` on the same sites, with 1 to 10 axes.

    >>> import sparselight as sl
    >>> x = sl.SparseTensor(torch.ones(2, 8), torch.tensor([[0, 4, 4], [0, -4, 5]]))
    >>> sl.nn.Attention(8, heads=2, order="hilbert", rotary_base=100)(x).features.shape
    torch.Size([2, 8])
    """

    def __init__(
        self,
        channels: int,
        heads: int | None = None,
        patch_size: int = 1024,
        *,
        head_channels: int | None = None,
        order: str = "z",
        rotary_base: float | None = None,
        qk_norm: bool = False,
        shuffle: bool = False,
        bias: bool = True,
    ) -> None:
        super().__init__()
        self.channels = whole_number("channels", channels)
        self.heads = heads = _count_heads(channels, heads, head_channels)
        self.patch_size = whole_number("patch_size", patch_size)
        if order not in CURVES:
            raise ValueError(unknown("order", order, CURVES))
        if rotary_base is not None:
            check_rotary_width(channels // heads, dim=1)
            if not 1 <= rotary_base < math.inf:
                raise ValueError(f"rotary_base must be finite and at least 1, got {rotary_base}")
        self.order, self.rotary_base, self.shuffle = order, rotary_base, shuffle
        self.qkv = Linear(channels, 3 * channels, bias)
        self.qk_scale = nn.Parameter(torch.ones(2, 1, channels // heads)) if qk_norm else None
        self.project = Linear(channels, channels, bias)

    def forward(self, x: SparseTensor) -> SparseTensor:
        """Mix the features of the sites in each patch of `x`."""
        features, sites, _ = unpack(x)
        check_input(features, self.channels, self.qkv.weight)
        patches, order = patches_of(sites, self.patch_size), self._order(sites)
        qkv = self.qkv(x).features.unflatten(1, (3, self.heads, self.channels // self.heads))
        mixed = attend(self._normalized_and_rotated(qkv, sites), patches, order)
        y: SparseTensor = self.project(x.with_features(mixed))
        return y

    def _normalized_and_rotated(self, qkv: Tensor, sites: Sites) -> Tensor:
        """Apply `qk_norm` and the rotary positions to the queries and keys, in 32 bits or more."""
        if self.qk_scale is None and self.rotary_base is None:
            return qkv
        qk, values = torch.split(qkv, [2, 1], 1)
        qk = qk.to(torch.promote_types(qk.dtype, torch.float32))
        if self.qk_scale is not None:
            qk = qk * (qk.square().mean(-1, keepdim=True) + _EPS).rsqrt() * self.qk_scale
        if self.rotary_base is not None:
            qk = rotary(qk, positions_of(sites)[:, None, None], self.rotary_base)
        return torch.cat([qk.to(values.dtype), values], 1)

    def plan_sites(self, x: SparseTensor, follow: Follow) -> SparseTensor:
        sites = sites_of(x)
        patches_of(sites, self.patch_size)
        for curve in self._curves():
            for tensor in (*order_of(sites, curve), positions_of(sites)):
                let_size_vary(tensor, 0)
        return x

    def _curves(self) -> tuple[str, ...]:
        return CURVES if self.shuffle and self.training else (self.order,)

    def _order(self, sites: Sites) -> Order:
        orders = [order_of(sites, curve) for curve in self._curves()]
        if len(orders) == 1:
            return orders[0]
        # The draw stays a tensor, so that a GPU does not wait for it and a graph does not break.
        drawn = torch.randint(len(orders), (1,), device=sites.coords.device)
        rows = torch.stack([order.rows for order in orders]).index_select(0, drawn)
        places = torch.stack([order.places for order in orders]).index_select(0, drawn)
        return Order(rows[0], places[0])

    def extra_repr(self) -> str:
        options = {
            "rotary_base": self.rotary_base,
            "qk_norm": self.qk_scale is not None,
            "shuffle": self.shuffle,
        }
        chosen = "".join(f", {name}={value}" for name, value in options.items() if value)
        return (
            f"{self.channels}, heads={self.heads}, patch_size={self.patch_size}, "
            f"order={self.order!r}{chosen}"
        )


def _count_heads(channels: int, heads: int | None, head_channels: int | None) -> int:
    if head_channels is None:
        name, divisor = "heads", 1 if heads is None else heads
    elif heads is None:
        name, divisor = "head_channels", head_channels
    else:
        raise ValueError("give heads or head_channels, not both")
    if channels % whole_number(name, divisor):
        raise ValueError(f"{name}={divisor} must divide channels={channels}")
    return divisor if head_channels is None else channels // divisor
