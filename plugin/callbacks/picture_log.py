"""Giving a picture to each logger that takes pictures, or else to a file."""

import io
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from PIL import Image
from pytorch_lightning import Trainer
from torch import Tensor

from ..utils.figures import as_png
from ..utils.files import write_bytes

Sink = Callable[[str, Image.Image, int], object]  # takes the tag, the picture and the step


def show(trainer: Trainer, tag: str, picture: Figure | Tensor, or_file: bool = True) -> None:
    """Log a figure, or `[channels, height, width]` values from 0 to 1. Only rank 0 does."""
    if not trainer.is_global_zero or not ((sinks := _sinks(trainer)) or or_file):
        return
    image = _as_image(picture)
    for sink in sinks:
        sink(tag, image, trainer.global_step)
    if not sinks:
        content = io.BytesIO()
        image.save(content, "PNG")
        write_bytes(picture_file(trainer, tag), content.getvalue(), overwrite=True)


def picture_file(trainer: Trainer, tag: str) -> Path:
    """Where a tag's latest picture goes if no logger takes it."""
    # The trainer's own `log_dir` would wait for the other ranks.
    folder = getattr(trainer.logger, "log_dir", None) or trainer.default_root_dir
    return Path(folder, "pictures", f"{tag.replace('/', '_')}.png")


def picture_files(trainer: Trainer) -> list[Path]:
    """All that the trainer's callbacks may write, by their `picture_tags`."""
    if any(_is_a(logger, "TensorBoardLogger") for logger in trainer.loggers):
        return []
    callbacks = getattr(trainer, "callbacks", [])
    tags = (tag for callback in callbacks for tag in getattr(callback, "picture_tags", ()))
    return [picture_file(trainer, tag) for tag in tags]


def summary_writers(trainer: Trainer) -> list[Any]:
    """TensorBoard's writers, which also take text and points in 3-D."""
    loggers: Any = trainer.loggers if trainer.is_global_zero else []
    return [logger.experiment for logger in loggers if _is_a(logger, "TensorBoardLogger")]


def _sinks(trainer: Trainer) -> list[Sink]:
    return [sink for logger in trainer.loggers if (sink := _sink_of(logger))]


def _sink_of(logger: Any) -> Sink | None:
    """Loggers have no method for pictures in common."""
    if hasattr(logger, "log_image"):  # as Weights & Biases has it
        return lambda tag, image, step: logger.log_image(tag, [image], step)
    run: Any = getattr(logger, "experiment", None)
    if _is_a(logger, "MLFlowLogger"):
        return lambda tag, image, step: run.log_image(logger.run_id, image, key=tag, step=step)
    if hasattr(run, "add_image"):  # as TensorBoard has it
        return lambda tag, image, step: run.add_image(tag, _channels_first(image), step)
    if _is_a(logger, "CometLogger"):
        return lambda tag, image, step: run.log_image(image, name=tag, step=step)
    return None


def _is_a(logger: Any, name: str) -> bool:
    """Tell a logger by its class's name, since each Lightning package has its own class."""
    return any(base.__name__ == name for base in type(logger).__mro__)


def _as_image(picture: Figure | Tensor) -> Image.Image:
    if isinstance(picture, Figure):
        return Image.open(io.BytesIO(as_png(picture))).convert("RGB")
    values = (picture.detach().float().cpu().clamp(0, 1) * 255).byte()
    return Image.fromarray(values.expand(3, -1, -1).permute(1, 2, 0).numpy())


def _channels_first(image: Image.Image) -> Any:
    return np.asarray(image).transpose(2, 0, 1)
