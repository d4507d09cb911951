"""The packaged Hydra configs. A Hydra app finds their groups at `pkg://sparselight.configs`."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from omegaconf import DictConfig

__all__ = ["compose"]


def compose(*overrides: str) -> "DictConfig":
    """The config that `sparselight train OVERRIDES` would use.

    >>> compose("network=resnet", "network.depths=[1,1,1]").network.widths
    [32, 64, 128]
    """
    import hydra
    from hydra.core.global_hydra import GlobalHydra

    from .grammar import allow_any_text

    allow_any_text()
    # Hydra is a singleton, and the caller may be a Hydra app itself.
    callers = GlobalHydra.instance().hydra
    GlobalHydra.instance().clear()
    try:
        with hydra.initialize_config_module("sparselight.configs", version_base="1.3"):
            return hydra.compose("train", list(overrides))
    finally:
        GlobalHydra.instance().hydra = callers
