"""Ways for a run to go wrong, and witnesses of what it did."""

import ctypes
import json
import os
import signal
from pathlib import Path

import torch
from pytorch_lightning import Callback


class Fault(Callback):
    """At a training step, on one rank. With `once`, only while that file does not exist."""

    def __init__(self, kind="none", step=1, rank=0, once=None):
        self.kind, self.step, self.rank, self.once = kind, step, rank, once

    def on_train_batch_start(self, trainer, module, *_):
        if (trainer.global_step, trainer.global_rank) != (
            self.step,
            self.rank,
        ) or self.kind == "none":
            return
        if self.once:
            if Path(self.once).exists():
                return
            Path(self.once).touch()
        if self.kind == "raise":
            raise ZeroDivisionError("planted")
        if self.kind == "diverge":
            module.network.head.weight.data.fill_(torch.nan)
        elif self.kind == "crash":
            ctypes.string_at(0)
        elif self.kind == "kill_in_write":
            os.fsync = lambda file: os.ftruncate(file, 99) or os.kill(os.getpid(), signal.SIGKILL)
        else:
            signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
            os.kill(os.getpid(), getattr(signal, self.kind))


class Witness(Callback):
    def on_train_start(self, trainer, module):
        facts = {"lr": trainer.optimizers[0].defaults["lr"], "threads": torch.get_num_threads()}
        folder = Path(trainer.log_dir)
        (folder / f"rank{trainer.global_rank}.json").write_text(json.dumps(facts))
