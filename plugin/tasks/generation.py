"""Learning to make new samples."""

from typing import Any

from torch import Tensor, nn

from sparselight.ops import SparseTensor

from ..nn import VAE
from .scores import Sums
from .task import IGNORED, Task


class Autoencoding(Task):
    """Trains a `VAE`. Labels only mark, by -1, the samples to pass over.

    The loss is `occupancy + feature_weight * features + beta * divergence`, each logged per sample.
    `site_weight` is the cost of missing a site, against 1 for making a wrong one.
    """

    name = "vae"

    def __init__(
        self,
        network: nn.Module,
        *arguments: Any,
        beta: float = 1.0,
        site_weight: float = 1.0,
        feature_weight: float = 1.0,
        **options: Any,
    ) -> None:
        if not isinstance(getattr(network, "_orig_mod", network), VAE):
            raise ValueError("the autoencoding task needs a VAE; use network=vae")
        super().__init__(network, *arguments, **options)
        self.beta, self.site_weight, self.feature_weight = beta, site_weight, feature_weight

    def settings(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("beta", "site_weight", "feature_weight")}

    @property
    def vae(self) -> Any:
        return self.network

    @property
    def latent_shape(self) -> tuple[int, ...]:
        return tuple(self.vae.latent_shape)

    def generate(self, noise: Tensor) -> SparseTensor:
        samples: SparseTensor = self.vae.generate(noise)
        return samples

    def step(self, batch: Any, sums: Sums) -> dict[str, Tensor]:
        inputs, counted = batch[0], batch[1] != IGNORED
        parts = self.vae.losses(inputs, self.site_weight)._asdict()
        totals = {name: (part * counted).sum() for name, part in parts.items()}
        loss = totals["occupancy"] + self.feature_weight * totals["features"]
        loss = loss + self.beta * totals["divergence"]
        sums.add(count=counted.sum(), loss=loss, **totals)
        return {"loss": self.mean_over_ranks(loss, counted.sum())}
