"""Ending the progress bars when a run fails."""

from contextlib import suppress

from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.callbacks import TQDMProgressBar


class CloseBarsOnError(Callback):
    """Lightning leaves them open, so the error would be printed at the end of a bar's line."""

    def on_exception(
        self, trainer: Trainer, pl_module: LightningModule, exception: BaseException
    ) -> None:
        bars = trainer.progress_bar_callback
        if not isinstance(bars, TQDMProgressBar):
            return
        for name in ("val_progress_bar", "test_progress_bar", "train_progress_bar"):
            with suppress(TypeError):  # Lightning's answer for a bar that has not started
                getattr(bars, name).close()
