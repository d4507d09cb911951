"""A variational autoencoder whose decoder grows its own sites."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from sparselight import ops
from sparselight.ops import SparseTensor
from sparselight.ops.core.tensor import unpack
from sparselight.ops.runtime.dispatch import eager
from sparselight.ops.selection import gather_rows, rows_of_sites

from .containers import Sequential
from .pointwise import Linear


class Losses(NamedTuple):
    """The terms of a `VAE`'s loss, each of shape `[batch]`.

    Attributes:
        occupancy: the gates' binary cross-entropy, summed over the sites of all levels.
        features: the squared error of the features, summed over the input's sites and channels.
        divergence: the KL divergence of the latent distribution from the standard normal one.
    """

    occupancy: Tensor
    features: Tensor
    divergence: Tensor


class VAE(Sequential):
    """A variational autoencoder whose decoder predicts which sites are active.

    Calling it reconstructs its input; `generate` decodes latent vectors. The `vae` step of a
    network spec builds one.

    Args:
        encoder: from the input to `[batch, 2 * latent]`, the means and log variances.
        seed: from the latent vector to a small dense grid, all of whose cells become sites.
        levels: each doubles the grid by a generative convolution. A linear gate then scores each
            new site, and only those scored above zero are kept.
        widths: the levels' output widths.
        latent: the length of a latent vector.
        out_channels: the output's width, which `losses` needs to be the input's.

    Shape:
        A sparse input to `[M, out_channels]` features on the `M` sites that the gates keep.

    >>> import sparselight as sl
    >>> grow = {"out_channels": "$channels", "kernel_size": 2, "stride": 2, "generative": True}
    >>> step = dict(latent=4, encode="flatten", channels=[8, 4], grow={"conv_transpose": grow})
    >>> vae = sl.build_network({"layers": {"vae": step}}, in_channels=1, dim=2, spatial_size=4)
    >>> y = vae.generate(torch.randn(3, 4))
    >>> y.batch_size, y.spatial_size
    (3, (4, 4))
    """

    _role = None  # it has a `forward` of its own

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
        """Reconstruct a batch from its latent means, without noise.

        Args:
            input: the batch.
            **_: ignored.
        """
        mean = self.encoder(input).chunk(2, dim=1)[0]
        return self.generate(mean)

    def generate(self, noise: Tensor) -> SparseTensor:
        """Decode latent vectors into a sparse batch.

        Args:
            noise: `[batch, latent]`. Draw it from the standard normal distribution for new samples.
        """
        y = self._first_sites(noise)
        for level, gate in zip(self.levels, self.gates, strict=True):
            y = level(y)
            y = ops.prune(y, gate(y).features[:, 0] > 0)
        output: SparseTensor = self.head(y)
        return output

    @eager
    def losses(self, x: SparseTensor, site_weight: float = 1.0) -> Losses:
        """Compute each sample's loss terms. Training samples the latent; evaluation uses its mean.

        Args:
            x: the batch to reconstruct.
            site_weight: the cost of missing a site, against 1 for making a wrong one.

        Returns:
            The named tuple `(occupancy, features, divergence)`, each of shape `[batch]`.
        """
        mean, log_variance = self.encoder(x).float().chunk(2, dim=1)
        divergence = (mean.square() + log_variance.exp() - 1 - log_variance).sum(1) / 2
        noise = torch.randn_like(mean) * (log_variance / 2).exp() if self.training else 0
        # The sites that each level should give, from the finest level to the coarsest.
        truths = [x.with_features(x.features[:, :1].detach())]
        while len(truths) < len(self.levels):
            truths.append(ops.max_pool(truths[-1], 2))

        y = self._first_sites(mean + noise)
        occupancy = torch.zeros_like(divergence)
        for level, gate in zip(self.levels, self.gates, strict=True):
            y = level(y)
            scores = gate(y).features.float()
            true_sites = unpack(truths.pop())[1]
            is_true = rows_of_sites(true_sites, y.coords)[:, None] >= 0
            errors = functional.binary_cross_entropy_with_logits(
                scores, is_true.float(), reduction="none", pos_weight=scores.new_tensor(site_weight)
            )
            occupancy = occupancy + _sample_sums(y, errors)
            # True sites stay whatever their score, so that the next level learns from them.
            y = ops.prune(y, ((scores > 0) | is_true)[:, 0])
        rows_of_input = rows_of_sites(unpack(y)[1], x.coords)
        reconstructed = gather_rows(self.head(y).features.float(), rows_of_input)
        errors = (reconstructed - x.features).square().sum(1, keepdim=True)
        return Losses(occupancy, _sample_sums(x, errors), divergence)

    def windows(self, dim: int) -> None:
        return None

    def _first_sites(self, latent: Tensor) -> SparseTensor:
        """The seed's dense grid as a sparse tensor in which every cell is active."""
        grid = self.seed(latent)
        coords = torch.ones_like(grid[:, 0]).nonzero()
        return SparseTensor(grid.movedim(1, -1).flatten(0, -2), coords, grid.shape[2:], len(grid))


def _sample_sums(x: SparseTensor, column: Tensor) -> Tensor:
    """Sum `[N, 1]` values, one for each site of `x`, over each sample."""
    counts = torch.bincount(x.coords[:, 0], minlength=x.batch_size)
    return ops.global_avg_pool(x.with_features(column))[:, 0] * counts
