"""The work that `benchmarks.gpu` measures: the default U-Net, on each implementation."""

import itertools
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

import sparselight as sl
from sparselight.configs import compose

from .cases import side_of
from .contenders import Contender, convolutions

PRECISIONS = ("float16", "tf32", "float32")
CLASSES = 20

_LOSS_SCALE = 1024  # keeps float16's gradients from underflowing, as a scaler would
_SHIFTS = (0, 16, 32, 48)  # whole cells of the coarsest level, so the results stay the same


@contextmanager
def float32_as(precision: str) -> Iterator[None]:
    """Allow TF32 or not, in convolutions and in matrix products."""
    backends: Any = torch.backends
    settings = (backends.cudnn.conv, backends.cuda.matmul)
    before = [setting.fp32_precision for setting in settings]
    for setting in settings:
        setting.fp32_precision = "tf32" if precision == "tf32" else "ieee"
    try:
        yield
    finally:
        for setting, value in zip(settings, before, strict=True):
            setting.fp32_precision = value


class Workload:
    """A network, a scene and its labels, all on one device."""

    def __init__(self, coords: Tensor, device: torch.device, *overrides: str) -> None:
        torch.manual_seed(0)
        spec = compose("network=unet", *overrides).network
        self.network = sl.build_network(spec, in_channels=3, dim=3, num_classes=CLASSES).to(device)
        self.device = device
        self.coords = (coords - coords.amin(0)).to(device)
        self.side = side_of(self.coords) + max(_SHIFTS)
        self.features = torch.randn(len(coords), 3).to(device)
        self.labels = torch.randint(CLASSES, (len(coords),)).to(device)

    def sparse_input(self) -> sl.SparseTensor:
        return sl.SparseTensor(self.features.clone(), self.coords, self.side)

    def autocast(self, precision: str) -> AbstractContextManager[Any]:
        return torch.autocast(self.device.type, torch.float16, enabled=precision == "float16")


class TrainingStep:
    """Kernel maps, forward, backward and SGD, on other coordinates than the call before.

    The learning rate is zero, so that every call is alike.
    """

    def __init__(self, work: Workload, kind: type[Contender], precision: str) -> None:
        self.work, self.precision = work, precision
        self.model = kind(work.network).to(work.device)
        self.optimizer = torch.optim.SGD(self.model.parameters(), lr=0.0)
        shifted = [work.coords + work.coords.new_tensor([0, shift, 0, 0]) for shift in _SHIFTS]
        self.scenes = itertools.cycle(shifted)

    def __call__(self) -> Tensor:
        return self.train(lambda: self.model(self.work.features, next(self.scenes), self.work.side))

    def train(self, forward: Callable[[], Tensor]) -> Tensor:
        self.optimizer.zero_grad()
        with self.work.autocast(self.precision):
            output = forward()
            loss = functional.cross_entropy(output.float(), self.work.labels)
        (loss * _LOSS_SCALE).backward()
        self.optimizer.step()
        return output.detach()

    def results(self) -> list[Tensor]:
        """The output, and the norm of each parameter's gradient, since their layouts differ."""
        output = self().float()
        grads: list[Any] = [parameter.grad for parameter in self.model.parameters()]
        return [output, torch.stack([grad.norm() for grad in grads])]


def dense_products(work: Workload, precision: str) -> Callable[[], None]:
    """A step's three products for each convolution, as if its pairs lay gathered in a matrix."""
    with torch.no_grad(), sl.count_costs() as costs:
        work.network(work.sparse_input())
    names = {layer: name for name, layer in work.network.named_modules()}
    dtype = torch.float16 if precision == "float16" else torch.float32

    def matrices(layer: Any) -> list[Tensor]:
        inputs, outputs = layer.in_channels, layer.out_channels
        pairs = costs.layers[names[layer]].multiply_adds // (inputs * outputs)
        assert pairs, names[layer]
        shapes = [(pairs, inputs), (inputs, outputs), (pairs, outputs)]
        return [torch.ones(shape, dtype=dtype, device=work.device) for shape in shapes]

    operands = [matrices(layer) for layer in convolutions(work.network)]

    def step() -> None:
        for features, weight, grad in operands:
            torch.mm(features, weight)
            torch.mm(grad, weight.T)
            torch.mm(features.T, grad)

    return step
