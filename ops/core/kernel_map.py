"""Which rows of one matrix meet which rows of another."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from ..common.box import IndexedCoords, window_box
from ..common.geometry import Geometry
from ..common.interface import Backend
from ..common.torch_internals import let_size_vary, outside_inference
from ..common.tracers import needs_gradient, refuse_recording
from ..runtime.dispatch import BACKENDS, OperatorCall, eager, observed


class KernelMap:
    """(source row, target row, offset) triples, which each backend lays out when first asked.

    A map holds tensors only, never a `Sites`, so caching it there makes no reference cycle.
    """

    def __init__(
        self,
        build: Callable[[Backend], Tensor],
        source_rows: int,
        target_rows: int,
        volume: int = 1,
        source_order: Tensor | None = None,
        is_own_reverse: bool = False,
    ) -> None:
        self._build = build
        self._source_order = source_order
        self._plans: dict[tuple[str, bool], Tensor] = {}
        self._pairs: int | None = None
        self._heights: tuple[Tensor, Tensor] | None = None
        self.source_rows = source_rows
        self.target_rows = target_rows
        self.volume = volume
        # True if reversing the map only mirrors its offsets, as for an odd submanifold kernel.
        self.is_own_reverse = is_own_reverse

    @staticmethod
    def of_windows(fine: IndexedCoords, coarse: IndexedCoords, geometry: Geometry) -> "KernelMap":
        """From fine sites to the coarse sites whose windows hold them."""
        box = window_box(fine.box, coarse.box, geometry)
        return KernelMap(
            lambda backend: backend.window_plan(fine.checked(), coarse.checked(), geometry, box),
            fine.coords.shape[0],
            coarse.coords.shape[0],
            geometry.volume,
            fine.order,
            is_own_reverse=fine is coarse and geometry.is_symmetric,
        )

    @staticmethod
    def of_index(index: Tensor, source_rows: int) -> "KernelMap":
        """To each row `i` from the row `index[i]`, or none for -1. Reversed, it groups the rows."""
        return KernelMap(
            lambda backend: backend.index_plan(index, source_rows), source_rows, index.shape[0]
        )

    def rows(self, reverse: bool) -> int:
        """The number of rows that the map writes."""
        if self._heights is not None and is_dynamo_compiling():
            return self._heights[0 if reverse else 1].shape[0]
        return self.source_rows if reverse else self.target_rows

    def plan(self, backend: str, reverse: bool = False) -> Tensor:
        """The map in the layout of `backend`, with sources and targets swapped if `reverse`."""
        key = (backend, reverse and not self.is_own_reverse)
        return self._plans[key] if key in self._plans else self._new_plan(*key)

    def pairs(self, backend: str) -> int:
        """The number of triples in the map."""
        if self._pairs is None:
            self._pairs = BACKENDS[backend].count_pairs(self.plan(backend))
        return self._pairs

    def gradient_plan(self, backend: str, reverse: bool, *inputs: Tensor | None) -> Tensor | None:
        """The opposite plan, if a gradient will flow back along it to one of `inputs`."""
        return self.plan(backend, not reverse) if needs_gradient(inputs) else None

    def prepare(self, backend: str, reverse: bool) -> None:
        """Build the plans that an operator will ask for, in a form that a compiled graph takes."""
        directions = (False, True) if torch.is_grad_enabled() else (reverse,)
        for direction in directions:
            plan = self.plan(backend, direction)
            let_size_vary(plan, plan.dim() - 1)
        if self._heights is None:
            # The compiler would make a constant of a number, but lets a tensor's size vary.
            self._heights = (torch.empty(self.source_rows, 0), torch.empty(self.target_rows, 0))
            for height in self._heights:
                let_size_vary(height, 0)

    @eager
    def _new_plan(self, backend: str, reverse: bool) -> Tensor:
        refuse_recording()
        build = partial(self._reverse, self.plan(backend)) if reverse else self._build
        # A plan made during inference may be saved for a gradient later.
        with outside_inference():
            plan: Tensor = observed(
                OperatorCall("kernel_map", backend, (), lambda name: build(BACKENDS[name]))
            )
        return self._plans.setdefault((backend, reverse), plan)

    def _reverse(self, plan: Tensor, backend: Backend) -> Tensor:
        return backend.reverse_plan(
            plan, self.source_rows, self.target_rows, self.volume, self._source_order
        )
