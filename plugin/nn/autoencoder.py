"""A variational autoencoder whose decoder grows its own sites."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from sparselight import ops
from sparselight.ops import SparseTensor
from sparselight.ops.dispatch import eager
from sparselight.ops.selection import find_rows, take_rows
from sparselight.ops.tensor import unpack

from .containers import Sequential
from .pointwise import Linear


class Losses(NamedTuple):
    """One value a sample, each."""

    occupancy: Tensor
    features: Tensor
    divergence: Tensor


class VAE(Sequential):
    """Calling it reconstructs its input; `generate` decodes latent vectors.

    Args:
        encoder: from the input to `[batch, 2 * latent]`, the means and log variances.
        seed: from the latent vector to a small dense grid.
        levels: each doubles the grid by a generative convolution. A linear gate then scores each
            new site, and those scored below zero are pruned.
        widths: the levels' output widths.
    """

    def __init__(
        self,
        encoder: nn.Module,
        seed: nn.Module,
        levels: Sequence[nn.Module],
        widths: Sequence[int],
        latent: int,
        out_channels: int,
    ) -> None:
        super().__init__()
        self.latent_shape = (latent,)
        self.encoder, self.seed = encoder, seed
        self.levels = nn.ModuleList(levels)
        self.gates = nn.ModuleList(Linear(width, 1) for width in widths)
        self.head = Linear(widths[-1], out_channels)

    def forward(self, input: SparseTensor, **_: object) -> SparseTensor:
        return self.generate(self.encoder(input).chunk(2, dim=1)[0])

    def generate(self, noise: Tensor) -> SparseTensor:
        y = self._first_sites(noise)
        for level, gate in zip(self.levels, self.gates, strict=True):
            y = level(y)
            y = ops.prune(y, gate(y).features[:, 0] > 0)
        output: SparseTensor = self.head(y)
        return output

    @eager
    def losses(self, x: SparseTensor, site_weight: float = 1.0) -> Losses:
        """`site_weight` is the cost of missing a site, against 1 for making a wrong one."""
        mean, log_variance = self.encoder(x).float().chunk(2, dim=1)
        divergence = (mean.square() + log_variance.exp() - 1 - log_variance).sum(1) / 2
        noise = torch.randn_like(mean) * (log_variance / 2).exp() if self.training else 0
        truths = [x.with_features(x.features[:, :1].detach())]
        while len(truths) < len(self.levels):
            truths.append(ops.max_pool(truths[-1], 2))

        y, occupancy = self._first_sites(mean + noise), torch.zeros_like(divergence)
        for level, gate in zip(self.levels, self.gates, strict=True):
            y = level(y)
            scores = gate(y).features.float()
            is_true = find_rows(unpack(truths.pop())[1], y.coords)[:, None] >= 0
            errors = functional.binary_cross_entropy_with_logits(
                scores, is_true.float(), reduction="none", pos_weight=scores.new_tensor(site_weight)
            )
            occupancy = occupancy + _sample_sums(y, errors)
            # True sites stay whatever their score, so that the next level learns from them.
            y = ops.prune(y, ((scores > 0) | is_true)[:, 0])
        drawn = take_rows(self.head(y).features.float(), find_rows(unpack(y)[1], x.coords))
        errors = (drawn - x.features).square().sum(1, keepdim=True)
        return Losses(occupancy, _sample_sums(x, errors), divergence)

    def windows(self, dim: int) -> None:
        return None

    def _first_sites(self, latent: Tensor) -> SparseTensor:
        grid = self.seed(latent)
        coords = torch.ones_like(grid[:, 0]).nonzero()
        return SparseTensor(grid.movedim(1, -1).flatten(0, -2), coords, grid.shape[2:], len(grid))


def _sample_sums(x: SparseTensor, column: Tensor) -> Tensor:
    counts = torch.bincount(x.coords[:, 0], minlength=x.batch_size)
    return ops.global_avg_pool(x.with_features(column))[:, 0] * counts
