"""SparseConvNet's containers. Tables add and join by coordinate."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from sparselight.ops.runtime.dispatch import eager

from .combining import add_feature_planes, concatenate_feature_planes
from .tensor import Module, SparseConvNetTensor

S = TypeVar("S", bound="Sequential")


class Sequential(Module, nn.Sequential):
    """Runs modules in order, each on the output of the one before it.

    Args:
        *args: the modules, or one `OrderedDict` of them by name. `add`, `append` and `insert`
            put in more, and `first + second` chains two containers.

    >>> from sparselight import scn
    >>> network = scn.Sequential().add(scn.MaxPooling(2, 3, 2)).add(scn.MaxPooling(2, 2, 2))
    >>> network.input_spatial_size([1, 2])
    tensor([5, 9])
    """

    def add(self: S, module: nn.Module) -> S:
        """Append a module, and return this container so that calls can be chained.

        Args:
            module: the module, which is named by its position.
        """
        self.add_module(str(len(self)), module)
        return self

    def input_spatial_size(self, out_size: Any) -> Any:
        """The input size that gives an output size, found by asking the modules from last to first.

        Args:
            out_size: the output's size along each axis.

        Returns:
            `[dimension]`. Modules without this method are taken to keep the size.
        """
        for module in reversed(list(self)):
            if hasattr(module, "input_spatial_size"):
                backwards: Any = module.input_spatial_size
                out_size = backwards(out_size)
        return torch.as_tensor(out_size)

    def __add__(self, other: Iterable[nn.Module]) -> "Sequential":
        return Sequential(*self, *other)  # torch's own would lack `add` and `input_spatial_size`


class CheckpointedSequential(Sequential):
    """A `Sequential` that saves memory by running its modules again in the backward pass.

    The second run also updates the running statistics of batch norm, and adds to the counters.

    Args:
        *args: the modules.
    """

    def forward(self, input: Any) -> Any:
        """The last module's output.

        Args:
            input: what the first module is called with.
        """
        run: Callable[[Any], Any] = super().forward
        if not isinstance(input, SparseConvNetTensor):
            return checkpoint(run, input, use_reentrant=False)
        # By their parts, since a script may assign new ones before the second run.
        parts = (input.features, input.metadata, input.spatial_size)
        return checkpoint(
            lambda *parts: run(SparseConvNetTensor(*parts)), *parts, use_reentrant=False
        )


class ConcatTable(Sequential):
    """Runs every branch on the same input, and gives the list of their outputs.

    `JoinTable` or `AddTable` usually follows, to merge them.

    Args:
        *args: the branches. `add` appends more.

    >>> from sparselight import scn
    >>> x = scn.DenseToSparse(1)(torch.tensor([[[-1.0, 2.0]]]))
    >>> [y.features.tolist() for y in scn.ConcatTable(scn.Identity(), scn.ReLU())(x)]
    [[[-1.0], [2.0]], [[0.0], [2.0]]]
    """

    def forward(self, input: Any) -> list[Any]:
        """The output of each branch, in order.

        Args:
            input: what every branch is called with.
        """
        return [module(input) for module in self]

    def input_spatial_size(self, out_size: Any) -> Any:
        """The input size for which the first branch gives an output size.

        Args:
            out_size: the output's size along each axis.
        """
        return Sequential(*list(self)[:1]).input_spatial_size(out_size)


class JoinTable(Sequential):
    """Puts the channels of a list of tensors side by side, matching their rows by coordinate.

    The result is on the union of their sites, with zeros where a tensor has none.

    >>> from sparselight import scn
    >>> x = scn.DenseToSparse(1)(torch.tensor([[[-1.0, 2.0]]]))
    >>> scn.JoinTable()([x, scn.ReLU()(x)]).features.tolist()
    [[-1.0, 0.0], [2.0, 2.0]]
    """

    @eager
    def forward(self, input: Sequence[SparseConvNetTensor]) -> SparseConvNetTensor:
        """Join the tensors into one with `[M, sum of the C_i]` features.

        Args:
            input: tensors with `[N_i, C_i]` features, and one spatial size and batch size.
        """
        return concatenate_feature_planes(input)


class AddTable(Sequential):
    """Adds a list of tensors, matching their rows by coordinate.

    The result is on the union of their sites. A tensor counts as zero where it has none.

    >>> from sparselight import scn
    >>> x = scn.DenseToSparse(1)(torch.tensor([[[-1.0, 2.0]]]))
    >>> scn.AddTable()([x, scn.ReLU()(x)]).features.tolist()
    [[-1.0], [4.0]]
    """

    @eager
    def forward(self, input: Sequence[SparseConvNetTensor]) -> SparseConvNetTensor:
        """Add the tensors into one with `[M, C]` features.

        Args:
            input: tensors with `[N_i, C]` features, and one spatial size and batch size.
        """
        return add_feature_planes(input)


class CAddTable(AddTable):
    """As `AddTable`, but a narrower tensor is added to the leading channels of the first one.

    >>> from sparselight import scn
    >>> wide, narrow = (scn.DenseToSparse(1)(torch.ones(1, width, 1)) for width in (3, 2))
    >>> scn.CAddTable()([wide, narrow]).features
    tensor([[2., 2., 1.]])
    """

    @eager
    def forward(self, input: Sequence[SparseConvNetTensor]) -> SparseConvNetTensor:
        """Add the tensors into one with as many channels as the first.

        Args:
            input: tensors of one spatial size and batch size, none wider than the first.
        """

        def widened(x: SparseConvNetTensor) -> SparseConvNetTensor:
            missing = input[0].features.shape[1] - x.features.shape[1]
            features = functional.pad(x.features, (0, missing)) if missing > 0 else x.features
            return SparseConvNetTensor(features, x.metadata, x.spatial_size)

        return super().forward(list(map(widened, input)))
