"""SparseConvNet's containers. Tables add and join by coordinate."""

from collections.abc import Sequence
from typing import Any, TypeVar

import torch
from torch import nn
from torch.nn import functional

from sparselight import ops
from sparselight.ops.dispatch import eager

from .tensor import Module, SparseConvNetTensor, unwrap, wrap

S = TypeVar("S", bound="Sequential")


class Sequential(Module, nn.Sequential):
    def add(self: S, module: nn.Module) -> S:
        self.add_module(str(len(self)), module)
        return self

    def input_spatial_size(self, out_size: Any) -> Any:
        """The input size that gives this output size."""
        for module in reversed(list(self)):
            if hasattr(module, "input_spatial_size"):
                backwards: Any = module.input_spatial_size
                out_size = backwards(out_size)
        return torch.as_tensor(out_size)


class ConcatTable(Sequential):
    """Gives the list of its branches' outputs."""

    def forward(self, input: Any) -> list[Any]:
        return [module(input) for module in self]

    def input_spatial_size(self, out_size: Any) -> Any:
        return Sequential(*list(self)[:1]).input_spatial_size(out_size)


class JoinTable(Sequential):
    @eager
    def forward(self, input: Sequence[SparseConvNetTensor]) -> SparseConvNetTensor:
        tensors, metadata = zip(*map(unwrap, input), strict=True)
        return wrap(ops.concat(tensors), metadata[0])


class AddTable(Sequential):
    @eager
    def forward(self, input: Sequence[SparseConvNetTensor]) -> SparseConvNetTensor:
        tensors, metadata = zip(*map(unwrap, input), strict=True)
        return wrap(ops.add(tensors), metadata[0])


class CAddTable(AddTable):
    """Adds a narrower input to the first input's leading channels."""

    @eager
    def forward(self, input: Sequence[SparseConvNetTensor]) -> SparseConvNetTensor:
        def widened(x: SparseConvNetTensor) -> SparseConvNetTensor:
            missing = input[0].features.shape[1] - x.features.shape[1]
            features = functional.pad(x.features, (0, missing)) if missing > 0 else x.features
            return SparseConvNetTensor(features, x.metadata, x.spatial_size)

        return super().forward(list(map(widened, input)))
