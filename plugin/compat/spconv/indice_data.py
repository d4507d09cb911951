"""What a layer leaves under its `indice_key`."""

import itertools
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from .enums import ConvAlgo
from .indices import Indices
from .sites import Sites

__all__ = ["IndiceData", "Side", "Window"]


class Window(NamedTuple):
    """A layer's geometry, in the order in which the operators take it."""

    kernel_size: list[int]
    stride: list[int]
    padding: list[int]
    dilation: list[int]


class Side(NamedTuple):
    """A layer's input or output, without the features."""

    indices: Indices
    sites: Sites  # as the layer saw them, even if the indices have been edited since
    spatial_shape: list[int]


class IndiceData:
    """An entry of `indice_dict`: the rows that a layer read and wrote, and which of them met.

    The tables of pairs are for models to read, and are built when they do. The layers run on
    kernel maps of their own.

    Args:
        source, target: the layer's input and output.
        window: its geometry.
        algo: its algorithm.
        is_subm, is_transposed: its kind.
    """

    def __init__(
        self,
        source: Side,
        target: Side,
        window: Window,
        algo: ConvAlgo,
        *,
        is_subm: bool = False,
        is_transposed: bool = False,
    ) -> None:
        self.source, self.target = source, target
        self.spatial_shape, self.out_spatial_shape = source.spatial_shape, target.spatial_shape
        self.ksize, self.stride, self.padding, self.dilation = window
        self.algo = algo
        self.is_subm, self.is_transposed = is_subm, is_transposed
        self.voxel_num = None

    @property
    def indices(self) -> Tensor:
        """The input's indices."""
        return self.source.indices.tensor

    @property
    def out_indices(self) -> Tensor:
        """The output's indices."""
        return self.target.indices.tensor

    @cached_property
    def indice_pairs(self) -> Tensor:
        """`[2, offsets, input rows]`: each offset's input and output rows, padded with -1."""
        return self._list_pairs()

    @cached_property
    def indice_pair_num(self) -> Tensor:
        """`[offsets]` numbers of pairs. Submanifold layers count only those before the centre."""
        counts = (self._output_rows >= 0).sum(1, dtype=torch.int32)
        if self.is_subm:
            counts[len(counts) // 2 :] = 0
        return counts

    @property
    def pair_bwd(self) -> Tensor:
        """`[offsets, input rows]`: the output row that each input row is added to, or -1."""
        return self._output_rows.int()

    @property
    def pair_fwd(self) -> Tensor:
        """`[offsets, output rows]`: the input row that each output row reads, or -1."""
        output_rows = self._output_rows
        offsets, input_rows = (output_rows >= 0).nonzero().unbind(1)
        table = output_rows.new_full((len(output_rows), self.target.sites.row_count), -1)
        table[offsets, output_rows[offsets, input_rows]] = input_rows
        return table.int()

    def check_unedited(self) -> None:
        """Raise if a model has changed `indice_pairs`, which a layer here would not follow."""
        if "indice_pairs" in vars(self) and not torch.equal(self.indice_pairs, self._list_pairs()):
            raise NotImplementedError(
                "indice_pairs has been edited, but sparselight's layers do not read it; "
                "select the sites with select_by_index instead"
            )

    @cached_property
    def _output_rows(self) -> Tensor:
        coords = self.source.sites.row_coords()
        # The sample index is one more axis, along which the window does not move.
        stride = coords.new_tensor([1, *self.stride])
        padding = coords.new_tensor([0, *self.padding])
        dilation = coords.new_tensor([1, *self.dilation])
        if self.is_subm:  # the kernel is centred, whatever the layer was given
            stride = torch.ones_like(stride)
            padding = coords.new_tensor([1, *self.ksize]) // 2 * dilation
        rows = []
        for offset in itertools.product([0], *map(range, self.ksize)):
            shift = coords.new_tensor(offset) * dilation - padding
            if self.is_transposed:
                rows.append(self.target.sites.find_first_rows(coords * stride + shift))
            else:
                starts = coords - shift
                found = self.target.sites.find_first_rows(starts // stride)
                rows.append(found.where((starts % stride == 0).all(1), -1))
        return torch.stack(rows)

    def _list_pairs(self) -> Tensor:
        is_unpaired, input_rows = (self._output_rows < 0).sort(dim=1, stable=True)
        pairs = torch.stack([input_rows, self._output_rows.gather(1, input_rows)])
        pairs = pairs.masked_fill(is_unpaired, -1).int()
        if self.is_subm:
            # spconv searches the offsets before the centre, and mirrors their pairs.
            centre = pairs.shape[1] // 2
            pairs[:, centre] = torch.arange(pairs.shape[2], device=pairs.device)
            pairs[:, centre + 1 :] = pairs[:, :centre].flip(0, 1)
        return pairs
