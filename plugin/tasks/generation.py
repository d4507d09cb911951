"""Learning to make new samples."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn

from sparselight.datamodules import Target, TargetBatch
from sparselight.datamodules.core.targets import IGNORED, LABEL
from sparselight.ops import SparseTensor

from ..nn import VAE
from ..nn.torch_modules import uncompiled
from .scores import Sums
from .task import Task, register_task


@register_task("vae")
class Autoencoding(Task):
    """Trains a `VAE`. Labels only mark, by -1, the samples to pass over.

    The loss is `occupancy + feature_weight * features + beta * divergence`, each logged per sample.

    Args:
        network: a `VAE`, as `network=vae` builds.
        beta: the weight of the divergence from the normal prior.
        site_weight: the cost of missing a site, against 1 for making a wrong one.
        feature_weight: the weight of the features' squared error.
        options: those of `Task`.
    """

    def __init__(
        self,
        network: nn.Module,
        *,
        beta: float = 1.0,
        site_weight: float = 1.0,
        feature_weight: float = 1.0,
        **options: Any,
    ) -> None:
        if not isinstance(uncompiled(network), VAE):
            raise ValueError("the autoencoding task needs a VAE; use network=vae")
        super().__init__(network, **options)
        self.beta, self.site_weight, self.feature_weight = beta, site_weight, feature_weight

    def settings(self) -> dict[str, Any]:
        names = ("beta", "site_weight", "feature_weight")
        return super().settings() | {name: getattr(self, name) for name in names}

    def learns_from(self, targets: Mapping[str, Target]) -> bool:
        return bool((targets[LABEL].values != IGNORED).any())

    @property
    def vae(self) -> Any:
        """The network."""
        return self.network

    @property
    def latent_shape(self) -> tuple[int, ...]:
        """The shape of one sample's noise."""
        return tuple(self.vae.latent_shape)

    def generate(self, noise: Tensor) -> SparseTensor:
        """New samples.

        Args:
            noise: `[samples, *latent_shape]`.
        """
        samples: SparseTensor = self.vae.generate(noise)
        return samples

    def step(self, batch: Any, sums: Sums) -> dict[str, Tensor]:
        inputs, targets, _ = TargetBatch.of(batch)
        counted = targets[LABEL].values.flatten() != IGNORED
        parts = self.vae.losses(inputs, self.site_weight)._asdict()
        totals = {name: (part * counted).sum() for name, part in parts.items()}
        loss = totals["occupancy"] + self.feature_weight * totals["features"]
        loss = loss + self.beta * totals["divergence"]
        sums.add(count=counted.sum(), loss=loss, **totals)
        return {"loss": self.mean_over_ranks(loss, counted.sum())}
