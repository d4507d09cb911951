"""Layers made of layers."""

from collections.abc import Sequence
from typing import Any, ClassVar

from torch import Tensor, nn

from sparselight import ops
from sparselight.ops import SparseTensor
from sparselight.ops.common.geometry import PerAxis, Size, per_axis, whole_number

from ..utils.spelling import unknown
from .convolution import Convolution
from .dense import DenseLayer
from .execution.lowering import Lowering
from .execution.merging import add_values, join_values
from .execution.running import run_container
from .layer import Layer, Role
from .windows import Window, input_size, windows_of


class Sequential(Layer, nn.Sequential):
    """Run layers one after another, each on the output of the one before.

    Neighbouring batch norms, ReLUs, convolutions and residual sums run as one operator, also across
    nested containers, and give the same results as one by one. A layer of your own, a subclass, or
    one that has a hook or a replaced `forward` is always called.

    Args:
        *args: the layers, or one `OrderedDict` that names them.

    Shape:
        What the first layer takes to what the last one gives.

    >>> import sparselight as sl
    >>> x = sl.SparseTensor(torch.ones(2, 3), torch.tensor([[0, 4, 4], [0, 4, 5]]))
    >>> network = sl.nn.Sequential(sl.nn.Linear(3, 8), sl.nn.BatchNorm(8), sl.nn.ReLU())
    >>> network(x).features.shape
    torch.Size([2, 8])
    """

    _role: ClassVar[Role | None] = "container"

    def forward(self, input: Any, **for_last: Any) -> Any:
        """Run the layers in order.

        Args:
            input: the first layer's input.
            **for_last: keyword arguments for the last layer, such as `target` or `points`.
        """
        if not for_last:
            return run_container(self, Sequential._add_steps, input)
        *layers, last = self
        return last(Sequential(*layers).forward(input), **for_last)

    def _add_steps(self, lowering: Lowering) -> None:
        for layer in self:
            lowering.add(layer)

    def input_size(self, output_size: PerAxis) -> Size:
        """Find the smallest input size that gives the last spatial layer's output a wanted size.

        Args:
            output_size: the wanted side, or one for each axis. With a single number, the first
                convolution or dense pool gives the number of axes; without such a layer there is
                one.

        Raises:
            ValueError: if no input size fits, or a layer does not say how it changes the size.

        >>> import sparselight as sl
        >>> pool = sl.nn.MaxPool(3, 2)
        >>> sl.nn.Sequential(pool, pool, pool, sl.nn.Conv(1, 1, 3, dim=2)).input_size(10)
        (103, 103)
        """
        dims = (m.geometry.dim for m in self.modules() if isinstance(m, Convolution | DenseLayer))
        dim = len(output_size) if isinstance(output_size, Sequence) else next(dims, 1)
        windows = self.windows(dim)
        if windows is None:
            raise ValueError("a layer of this network does not say how it changes the size")
        return input_size(windows, per_axis("output_size", output_size, dim))

    def windows(self, dim: int) -> list[Window] | None:
        return windows_of(self, dim)


class Repeat(Layer):
    """Apply one layer several times, so that its weights and running statistics are shared.

    Args:
        layer: a module that can take its own output.
        times: how often to apply it. With 0 the input passes through.

    Shape:
        That of `layer`, applied `times` times.

    >>> import sparselight as sl
    >>> x = sl.SparseTensor.from_dense(torch.ones(1, 1, 16))
    >>> sl.nn.Repeat(sl.nn.MaxPool(2), times=3)(x).spatial_size
    (2,)
    """

    _role = "container"

    def __init__(self, layer: nn.Module, times: int) -> None:
        super().__init__()
        self.layer = layer
        self.times = whole_number("times", times, least=0)

    def forward(self, x: Any) -> Any:
        """Pass `x` through the layer `times` times."""
        return run_container(self, Repeat._add_steps, x)

    def _add_steps(self, lowering: Lowering) -> None:
        for _ in range(self.times):
            lowering.add(self.layer)

    def windows(self, dim: int) -> list[Window] | None:
        return windows_of([self.layer] * self.times, dim)

    def extra_repr(self) -> str:
        return f"times={self.times}"


class Residual(Layer):
    """Compute `body(x) + shortcut(x)`. Sparse tensors are added by coordinate, as in `Add`.

    Args:
        body: the main branch.
        shortcut: the other branch, by default the identity. One is needed if `body` changes the
            width, the size or the stride.

    Shape:
        Sparse or dense. The output has the width and size that both branches give.

    >>> import sparselight as sl
    >>> x = sl.SparseTensor.from_dense(torch.tensor([[[1.0, 3.0, 0.0, -2.0]]]))
    >>> sl.nn.Residual(sl.nn.ReLU())(x).to_dense()
    tensor([[[ 2.,  6.,  0., -2.]]])
    """

    _role = "container"

    def __init__(self, body: nn.Module, shortcut: nn.Module | None = None) -> None:
        super().__init__()
        self.body = body
        self.shortcut = shortcut

    def forward(self, x: Any) -> Any:
        """Run both branches on `x` and add their outputs."""
        return run_container(self, Residual._add_steps, x)

    def _add_steps(self, lowering: Lowering) -> None:
        lowering.residual(self, self.body, self.shortcut)

    def windows(self, dim: int) -> list[Window] | None:
        return windows_of([self.body], dim)


class Branches(Layer, nn.Sequential):
    """Run every branch on the same input, and give the list of their outputs.

    `Add`, `Join` and `Union` take that list.

    Args:
        *args: the branches, or one `OrderedDict` that names them.

    Shape:
        One value to a list with an entry for each branch.

    >>> import sparselight as sl
    >>> sl.nn.Branches(sl.nn.Identity(), sl.nn.ReLU())(torch.tensor([[-1.0]]))
    [tensor([[-1.]]), tensor([[0.]])]
    """

    def forward(self, x: Any) -> Any:
        """Return each branch's output for `x`."""
        return [branch(x) for branch in self]

    def windows(self, dim: int) -> list[Window] | None:
        """The first branch's windows: branches that are added or joined resample alike."""
        return windows_of(list(self)[:1], dim)


class Concat(Branches):
    """Run every branch on the same input, and join their channels as `Join` does.

    Args:
        *args: the branches, or one `OrderedDict` that names them.

    Shape:
        Sparse or dense. The output's width is the sum of the branches' widths.

    >>> import sparselight as sl
    >>> x = sl.SparseTensor(torch.ones(2, 3), torch.tensor([[0, 4, 4], [0, 4, 5]]))
    >>> sl.nn.Concat(sl.nn.Identity(), sl.nn.Linear(3, 5))(x).features.shape
    torch.Size([2, 8])
    """

    _role = "container"

    def forward(self, x: Any) -> Any:
        """Join the branches' outputs for `x`."""
        return run_container(self, Concat._add_steps, x)

    def _add_steps(self, lowering: Lowering) -> None:
        lowering.join(self, lowering.branches(self))


class Sum(Branches):
    """Run every branch on the same input, and add their outputs as `Add` does.

    Args:
        *args: the branches, or one `OrderedDict` that names them.

    Shape:
        Sparse or dense. The output has the width and size that all the branches give.

    >>> import sparselight as sl
    >>> sl.nn.Sum(sl.nn.Identity(), sl.nn.ReLU())(torch.tensor([[-1.0, 2.0]]))
    tensor([[-1.,  4.]])
    """

    _role = "container"

    def forward(self, x: Any) -> Any:
        """Add the branches' outputs for `x`."""
        return run_container(self, Sum._add_steps, x)

    def _add_steps(self, lowering: Lowering) -> None:
        lowering.sum(self, lowering.branches(self))


class Add(Layer):
    """Add a list of tensors. Sparse ones are added by coordinate, as zero where they have no site.

    Shape:
        Sparse tensors of one width on one grid, to that width on the union of their sites. Or dense
        tensors of one shape, to that shape.

    >>> import sparselight as sl
    >>> a = sl.SparseTensor.from_dense(torch.tensor([[[1.0, 2.0, 0.0]]]))
    >>> b = sl.SparseTensor.from_dense(torch.tensor([[[0.0, 5.0, 7.0]]]))
    >>> sl.nn.Add()([a, b]).to_dense()
    tensor([[[1., 7., 7.]]])
    """

    def forward(self, values: Sequence[Any]) -> SparseTensor | Tensor:
        """Add `values`, a list or tuple of tensors."""
        return add_values(values)


class Join(Layer):
    """Put the channels of a list of tensors side by side.

    Sparse tensors are matched by coordinate, and count as zero where they have no site.

    Shape:
        Sparse tensors on one grid, to the sum of their widths on the union of their sites. Dense
        tensors are concatenated on axis 1.

    >>> import sparselight as sl
    >>> a = sl.SparseTensor.from_dense(torch.tensor([[[1.0, 2.0, 0.0]]]))
    >>> b = sl.SparseTensor.from_dense(torch.tensor([[[0.0, 5.0, 7.0]]]))
    >>> sl.nn.Join()([a, b]).features.tolist()
    [[1.0, 0.0], [2.0, 5.0], [0.0, 7.0]]
    """

    def forward(self, values: Sequence[Any]) -> SparseTensor | Tensor:
        """Join `values`, a list or tuple of tensors."""
        return join_values(values)


class Union(Layer):
    """Put each sparse tensor of a list on the union of their sites, with zeros at the new ones.

    Shape:
        A list of sparse tensors on one grid, to a list of the same widths with the same rows.

    >>> import sparselight as sl
    >>> a = sl.SparseTensor.from_dense(torch.tensor([[[1.0, 2.0, 0.0]]]))
    >>> b = sl.SparseTensor.from_dense(torch.tensor([[[0.0, 5.0, 7.0]]]))
    >>> [x.features.flatten().tolist() for x in sl.nn.Union()([a, b])]
    [[1.0, 2.0, 0.0], [0.0, 5.0, 7.0]]
    """

    def forward(self, values: Sequence[SparseTensor]) -> list[SparseTensor]:
        """Align `values`, a list or tuple of sparse tensors."""
        return ops.union(values)


class UNet(Layer):
    """A U-Net: an encoder and a decoder, with a skip connection at each level.

    Level `i` computes `kept = encode[i](x)` and hands `down[i](kept)` to the next level. It then
    merges `kept` with `up[i](next level's output)`, and gives `decode[i]` of that. The deepest
    level only encodes. Every list starts at the finest level.

    Args:
        encode: a layer for every level.
        down: for every level but the deepest, the layer that leads to the next coarser one.
        up: for every level but the deepest, the layer that returns from the next coarser one.
        decode: for every level but the deepest, the layer that reads the merged value.
        skip: for every level but the deepest, a layer that `kept` passes before it is merged.
        merge: `"join"` puts the channels of `kept` before the others, and `"add"` adds the two.

    Shape:
        Sparse or dense. What `encode[0]` takes to what `decode[0]` gives.

    >>> import sparselight as sl
    >>> x = sl.SparseTensor(torch.ones(2, 3), torch.tensor([[0, 4, 4], [0, 4, 5]]))
    >>> unet = sl.nn.UNet(
    ...     encode=[sl.nn.Linear(3, 4), sl.nn.Linear(4, 8)],
    ...     down=[sl.nn.MaxPool(2)],
    ...     up=[sl.nn.Unpool(2)],
    ...     decode=[sl.nn.Linear(4 + 8, 5)],
    ... )
    >>> unet(x).features.shape
    torch.Size([2, 5])
    """

    _role = "container"

    def __init__(
        self,
        encode: Sequence[nn.Module],
        down: Sequence[nn.Module],
        up: Sequence[nn.Module],
        decode: Sequence[nn.Module],
        *,
        skip: Sequence[nn.Module] | None = None,
        merge: str = "join",
    ) -> None:
        super().__init__()
        if merge not in ("join", "add"):
            raise ValueError(unknown("merge", merge, ("join", "add")))
        if skip is not None and len(skip) != len(up):
            raise ValueError(f"skip needs as many layers as up, {len(up)}; got {len(skip)}")
        if not len(encode) - 1 == len(down) == len(up) == len(decode):
            raise ValueError(
                "encode needs one layer more than down, up and decode; "
                f"got {len(encode)}, {len(down)}, {len(up)} and {len(decode)}"
            )
        self.encode = nn.ModuleList(encode)
        self.down = nn.ModuleList(down)
        self.up = nn.ModuleList(up)
        self.decode = nn.ModuleList(decode)
        self.skip = None if skip is None else nn.ModuleList(skip)
        self.merge = merge

    def forward(self, x: Any) -> Any:
        """Take `x` down to the deepest level and back up."""
        return run_container(self, UNet._add_steps, x)

    def _add_steps(self, lowering: Lowering) -> None:
        *encoders, deepest = self.encode
        for encode, down in zip(encoders, self.down, strict=True):
            lowering.add(encode)
            lowering.keep()
            lowering.add(down)
        lowering.add(deepest)
        merge = lowering.sum if self.merge == "add" else lowering.join
        for level in reversed(range(len(self.up))):
            lowering.add(self.up[level])
            if self.skip is not None:
                lowering.add_to_kept(self.skip[level])
            merge(self, 2)
            lowering.add(self.decode[level])

    def windows(self, dim: int) -> list[Window] | None:
        path: list[nn.Module] = []
        for encode, down in zip(self.encode, self.down, strict=False):
            path += [encode, down]
        path.append(self.encode[-1])
        for level in reversed(range(len(self.up))):
            path += [self.up[level], self.decode[level]]
        return windows_of(path, dim)
