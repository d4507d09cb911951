"""Ways for a run to go wrong, and witnesses of what it did."""

import builtins
import ctypes
import json
import os
import signal
import time
from collections import deque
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
        elif self.kind == "wait":
            Path(trainer.default_root_dir, "waiting").touch()
            while not Path("go").exists():
                time.sleep(0.05)
        elif self.kind == "kill_job":
            os.kill(os.getppid(), signal.SIGKILL)
            time.sleep(60)
        elif self.kind == "kill_in_write":
            os.fsync = lambda file: os.ftruncate(file, 99) or os.kill(os.getpid(), signal.SIGKILL)
        else:
            signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
            os.kill(os.getpid(), getattr(signal, self.kind))


class Witness(Callback):
    def on_train_start(self, trainer, module):
        facts = {"lr": trainer.optimizers[0].defaults["lr"], "threads": torch.get_num_threads()}
        facts |= {"ranks": trainer.world_size, "first_epoch": trainer.current_epoch}
        folder = Path(trainer.log_dir)
        (folder / f"rank{trainer.global_rank}.json").write_text(json.dumps(facts))


class Remembering(Callback):
    """Keeps its latest epochs in a deque, and writes them down at the end."""

    def __init__(self):
        self.epochs = deque(maxlen=2)

    def on_train_epoch_start(self, trainer, module):
        self.epochs.append(trainer.current_epoch)

    def on_train_end(self, trainer, module):
        Path("remembered").write_text(repr(self.epochs))

    def state_dict(self):
        return {"epochs": self.epochs}

    def load_state_dict(self, state):
        self.epochs = state["epochs"]


class Greedy(torch.nn.Module):
    def forward(self, x):
        return torch.empty(2**60, dtype=torch.uint8)


class Buggy(torch.nn.Module):
    def __init__(self, error):
        super().__init__()
        self.error = getattr(builtins, error)

    def forward(self, x):
        raise self.error("planted")


class Unbuildable(torch.nn.Module):
    def __init__(self, error):
        raise getattr(builtins, error)("planted")
