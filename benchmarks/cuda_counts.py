"""Count what one training step of a packaged network asks of a GPU, without one.

    python -m benchmarks.cuda_counts [SCENE] [--network NAME] [--details]

The real launcher calls the stand-in driver of tests/cuda/emulator, which needs GCC. The step goes
from a pinned batch on the host through the segmentation task and the guard to the optimizer.
"""

import argparse
import importlib
import itertools
import json
import os
import socket
import sys
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest import mock

import torch
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data._utils.pin_memory import pin_memory

import sparselight as sl
from sparselight.callbacks import NonFiniteGuard
from sparselight.configs import compose
from sparselight.datamodules import PointBatch
from sparselight.ops.common import torch_internals
from sparselight.ops.core.tensor import sites_of
from sparselight.ops.cuda import driver, library
from sparselight.ops.runtime import dispatch
from sparselight.tasks import Segmentation

from . import scenes
from .pretend_gpu import Counts, PretendGpu

CLASSES = 13
CHANNELS = 3

_CUDA = torch.device("cuda", 0)
_MOVES = itertools.count()


class Training:
    """The parts of a step, in the order in which Lightning runs them."""

    def __init__(self, coords: Tensor, name: str, in_ddp: bool = False) -> None:
        torch.manual_seed(0)
        spec = compose(f"network={name}").network
        network = sl.build_network(spec, in_channels=CHANNELS, dim=3, num_classes=CLASSES)
        self.coords, self.guard = coords, NonFiniteGuard()
        self.task = Segmentation(network, classes=[str(number) for number in range(CLASSES)])
        self.optimizer = torch.optim.AdamW(self.task.parameters(), foreach=True)  # as on a GPU
        self.trainer: Any = SimpleNamespace(precision_plugin=None)
        self.loss_of: nn.Module = _Loss(self.task)
        self.warm_up_steps = 2 if in_ddp else 1  # DDP rearranges its buckets in the second
        if in_ddp:
            for module in network.modules():
                if isinstance(module, sl.nn.BatchNorm):
                    module.synchronized = True
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "`broadcast_buffers` is deprecated")
                self.loss_of = DistributedDataParallel(self.loss_of, broadcast_buffers=False)

    def new_batch(self) -> PointBatch:
        """As a loader's worker makes it: two points a site, some unlabelled, and no cached map."""
        # A new bounding box too, since some work is cached by that. The levels keep their sizes.
        coords = self.coords + torch.tensor([0, 8 * next(_MOVES), 0, 0])
        sites = len(coords)
        inputs = sl.SparseTensor(torch.randn(sites, CHANNELS), coords)
        targets = torch.randint(-1, CLASSES, (2 * sites,))
        return PointBatch(inputs, targets, torch.randperm(2 * sites) % sites)

    def find_gradients(self, batch: PointBatch) -> None:
        self.guard.on_train_batch_start(self.trainer, self.task, batch, 0)
        loss = self.loss_of(batch)
        self.guard.on_before_backward(self.trainer, self.task, loss)
        loss.backward()
        self.guard.on_before_optimizer_step(self.trainer, self.task, self.optimizer)
        self.guard.on_train_batch_end(self.trainer, self.task, loss, batch, 0)

    def update_weights(self) -> None:
        self.optimizer.step()
        self.optimizer.zero_grad()


class _Loss(nn.Module):
    """Makes the task's step a `forward`, for DistributedDataParallel to wrap."""

    def __init__(self, task: Segmentation) -> None:
        super().__init__()
        self.task = task

    def forward(self, batch: PointBatch) -> Tensor:
        return self.task.step(batch, self.task.sums["train"])["loss"]


def count_step(training: Training) -> Counts:
    """The launches up to the optimizer's step, and the synchronisations to its end."""
    gpu = PretendGpu()
    for _ in range(training.warm_up_steps + 1):
        batch = training.new_batch()
        coords, order, _ = sites_of(batch.inputs).indexed
        gpu.to_host([batch.inputs.features, coords, order, batch.targets, batch.inverse])
        with gpu.running() as counts, _on_cuda_backend(), _unnoticed(), _noting_launches(counts):
            pinned = pin_memory(batch)
            training.find_gradients(training.task.transfer_batch_to_device(pinned, _CUDA, 0))
        with gpu.running() as of_optimizer:
            training.update_weights()
    counts.synchronisations += of_optimizer.synchronisations
    return counts


@contextmanager
def _on_cuda_backend() -> Iterator[None]:
    """Make the CPU's tensors choose the CUDA backend, as a GPU's do."""
    with mock.patch.object(dispatch, "default_backend", lambda device: "cuda"):
        yield


@contextmanager
def _unnoticed() -> Iterator[None]:
    """Our operators take a slower way under a dispatch mode, and the usual one is to be counted."""
    with mock.patch.object(torch._C, "_len_torch_dispatch_stack", lambda: 0):
        assert not torch_internals.is_intercepted()
        yield


@contextmanager
def _noting_launches(counts: Counts) -> Iterator[None]:
    launch = driver.Module.launch

    def noted(module: driver.Module, name: str, blocks: int, *fields: Any) -> None:
        if blocks:
            counts.launches[f"sparselight.{name}"] += 1
        launch(module, name, blocks, *fields)

    with mock.patch.object(driver.Module, "launch", noted):
        yield


@contextmanager
def _one_rank() -> Iterator[None]:
    os.environ["GLOO_SOCKET_IFNAME"] = socket.if_indextoname(1)  # the loopback interface
    distributed.init_process_group("gloo", store=distributed.HashStore(), rank=0, world_size=1)
    try:
        yield
    finally:
        distributed.destroy_process_group()


def _install_emulator() -> None:
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    os.environ[library.STRICT_VARIABLE] = "1"  # or the reference backend might be what is counted
    sys.path.append(str(Path(__file__).parents[1] / "tests" / "cuda"))
    importlib.import_module("emulator.dry").install()


def _print_details(title: str, counter: Counter[str]) -> None:
    print(f"{title}: {counter.total()}", file=sys.stderr)
    for name, count in counter.most_common():
        print(f"{count:6}  {name}", file=sys.stderr)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument(
        "scene", nargs="?", type=Path, help="an .npy of [N, 3] voxels; by default a generated scene"
    )
    parser.add_argument("--network", default="unet", help="a packaged one that labels sites")
    parser.add_argument("--details", action="store_true", help="list what was counted, on stderr")
    options = parser.parse_args()
    coords = scenes.load(options.scene) if options.scene else scenes.generate()

    torch.set_num_threads(1)  # the emulator has one, and idle threads spin
    _install_emulator()
    alone = count_step(Training(coords, options.network))
    with _one_rank():
        in_ddp = count_step(Training(coords, options.network, in_ddp=True))

    if options.details:
        _print_details("Launches", alone.launches)
        _print_details("Synchronisations", alone.synchronisations)
        _print_details("More under DDP", in_ddp.synchronisations - alone.synchronisations)
    totals = {
        "synchronisations": alone.synchronisations.total(),
        "ddp_synchronisations": in_ddp.synchronisations.total() - alone.synchronisations.total(),
        "launches": alone.launches.total(),
    }
    print(json.dumps(totals))


if __name__ == "__main__":
    main()
