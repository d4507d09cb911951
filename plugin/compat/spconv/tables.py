"""Layers that make or merge lists of tensors."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import nn

from .core import SparseConvTensor, check_same_rows
from .functional import sparse_add
from .missing import refusing_other_names
from .modules import Identity, SparseModule

__all__ = ["AddTable", "AddTableMisaligned", "ConcatTable", "JoinTable"]
__getattr__ = refusing_other_names(__name__, __all__)


class _Merge(SparseModule):
    input_spatial_size = Identity.input_spatial_size


class JoinTable(_Merge):
    """Put side by side the channels of a list of tensors that have the same indices."""

    def forward(self, input: Sequence[SparseConvTensor]) -> SparseConvTensor:
        check_same_rows(input)
        return input[0].replace_feature(torch.cat([x.features for x in input], dim=1))


class AddTable(_Merge):
    """Add a list of tensors that have the same indices."""

    def forward(self, input: Sequence[SparseConvTensor]) -> SparseConvTensor:
        return sum(input[1:], start=input[0])


class AddTableMisaligned(_Merge):
    """Add a list of tensors by coordinate, as `functional.sparse_add` does."""

    def forward(self, input: Sequence[SparseConvTensor]) -> SparseConvTensor:
        return sparse_add(*input)


class ConcatTable(SparseModule):
    """Pass the input to each of the modules that were added, and list their outputs."""

    def add(self, module: nn.Module) -> "ConcatTable":
        """Append a branch, and return the table.

        Args:
            module: the branch.
        """
        self.add_module(str(len(self._modules)), module)
        return self

    def forward(self, input: Any) -> list[Any]:
        return [branch(input) for branch in self._modules.values() if branch is not None]

    def input_spatial_size(self, out_size: Any) -> Any:
        """The size of the input, according to the first branch.

        Args:
            out_size: the size of that branch's output.
        """
        first: Any = self.get_submodule("0")
        return first.input_spatial_size(out_size)
