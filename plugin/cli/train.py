"""`sparselight train`."""

import sys
from collections.abc import Sequence
from pathlib import Path
from unittest import mock

import hydra
from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig

from ..utils.errors import ConfigError
from .console import print_run, quieten_lightning


def run(arguments: Sequence[str]) -> int:
    with mock.patch.object(sys, "argv", ["sparselight train", *arguments]):
        _train()
    return 0


@hydra.main(config_path="pkg://sparselight.configs", config_name="train", version_base="1.3")
def _train(config: DictConfig) -> None:
    from ..runs.training import train

    quieten_lightning()
    folder = Path(HydraConfig.get().runtime.output_dir)
    try:
        metrics = train(config, folder)
    except ConfigError as error:
        raise SystemExit(f"error: {error}") from None
    print_run(metrics, folder)
