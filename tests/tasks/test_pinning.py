"""Batches reach a GPU from pinned memory, and without making the host wait."""

from types import SimpleNamespace

import pytest
import torch
from pytorch_lightning import Trainer
from torch.utils.data._utils.pin_memory import pin_memory

import sparselight as sl
from helpers import sparse
from pretending import CUDA, pretend_gpu
from sparselight.datamodules import Batch, Classes, Pendigits, PointBatch, TargetBatch, Values
from sparselight.ops.core.tensor import unpack
from sparselight.tasks import Classification
from sparselight.utils import nested


def unsorted():
    return sparse([[0, 5], [0, 0], [0, 2]], [1, 2, 3])


def tensors_of(tree):
    """In a fixed order, with those that sparse tensors and targets hold."""
    found = []

    def collect(leaf):
        if isinstance(leaf, sl.SparseTensor):
            features, sites, parent = unpack(leaf)
            found.extend([features, *sites.indexed[:2]])
            while parent:
                found.extend(parent.sites.indexed[:2])
                parent = parent.parent
        else:
            found.append(leaf.values if isinstance(leaf, Classes | Values) else leaf)

    nested.map_leaves(collect, tree)
    return [tensor for tensor in found if tensor is not None]


def named_targets():
    mass = Values(torch.rand(1, 2, dtype=torch.float64))
    return {"label": Classes(torch.arange(3), per_point=True), "mass": mass}


BATCHES = {
    "dense": lambda: Batch(torch.rand(2, 3), torch.arange(2)),
    "parents": lambda: Batch(sl.ops.max_pool(sl.ops.max_pool(unsorted(), 2), 2), torch.arange(1)),
    "expanded": lambda: Batch(
        unsorted().with_features(torch.ones(1, 1).expand(3, 1)), torch.arange(1)
    ),
    "points": lambda: PointBatch(unsorted(), torch.arange(3), torch.arange(3)),
    "targets": lambda: TargetBatch(unsorted(), named_targets()),
    "votes": lambda: TargetBatch(
        [unsorted(), unsorted()], named_targets(), [torch.arange(3), torch.arange(3)]
    ),
}


@pytest.mark.parametrize("kind", BATCHES)
def test_each_tensor_of_a_batch_is_pinned_and_copied_once_without_a_wait(kind):
    batch, gpu = BATCHES[kind](), pretend_gpu()
    tensors = gpu.to_host(tensors_of(batch))
    with gpu.running() as counts:
        pinned = pin_memory(batch)
        moved = Classification(torch.nn.Identity()).transfer_batch_to_device(pinned, CUDA, 0)
    assert type(moved) is type(batch)
    assert all(map(gpu.is_pinned, tensors_of(pinned)))
    assert not any(map(gpu.is_host, tensors_of(moved)))
    assert (counts.launches.total(), counts.synchronisations) == (len(tensors), {})
    torch.testing.assert_close(tensors_of(moved), tensors, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("move", "waits"),
    [
        (lambda x: x.cuda(), 3),
        (lambda x: x.to(CUDA), 3),
        (lambda x: x.cuda(non_blocking=True), 0),
        (lambda x: x.to(CUDA, non_blocking=True), 0),
        (lambda x: x.to(CUDA, torch.float64, True), 0),
    ],
)
def test_features_coordinates_and_order_are_copied_once_and_alike(move, waits):
    x, gpu = unsorted(), pretend_gpu()
    gpu.to_host(tensors_of(x), pinned=True)
    with gpu.running() as counts:
        move(x)
    assert (counts.launches.total(), counts.synchronisations.total()) == (3, waits)


def test_copies_to_the_cpu_block():
    x, gpu = unsorted(), pretend_gpu()
    with gpu.running() as counts:
        nested.cast([x], device="cpu", non_blocking=True)
    assert counts.synchronisations.total() == 3
    with gpu.running() as counts:
        x.to("cpu", non_blocking=True)
    assert counts.synchronisations.total() == 2  # the coordinates and their order


def test_loaders_pin_for_a_cuda_device_only():
    data = Pendigits()

    def pinning():
        loaders = (data.train_dataloader(), data.val_dataloader(), data.test_dataloader())
        return {loader.pin_memory for loader in loaders}

    assert pinning() == {False}
    data.trainer = Trainer(accelerator="cpu", logger=False)
    assert pinning() == {False}
    data.trainer = SimpleNamespace(
        strategy=SimpleNamespace(root_device=CUDA), fit_loop=data.trainer.fit_loop, num_devices=1
    )
    assert pinning() == {True}
