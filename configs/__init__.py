"""The packaged Hydra configs. A Hydra app finds their groups at `pkg://sparselight.configs`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from omegaconf import DictConfig

__all__ = ["compose"]


def compose(*overrides: str) -> "DictConfig":
    """The config that `sparselight train OVERRIDES` would use.

    Args:
        overrides: words as on the command line.

    >>> compose("network=resnet", "network.depths=[1,1,1]").network.widths
    [32, 64, 128]
    """
    import hydra
    from omegaconf import open_dict

    from .composing import drop_foreign_settings, own_hydra
    from .grammar import allow_any_text

    def whole(words: Sequence[str]) -> "DictConfig":
        return hydra.compose("train", list(words), return_hydra_config=True)

    allow_any_text()
    with own_hydra():
        config = whole(overrides)
        drop_foreign_settings(config, config.hydra.runtime.choices, overrides, whole)
    with open_dict(config):
        del config["hydra"]
    return config
