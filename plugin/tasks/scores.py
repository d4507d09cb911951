"""Counts that are summed over an epoch, and over ranks, before anything is divided."""

import torch
from torch import Tensor, distributed


class Sums:
    """Every rank adds the same names, so one all-reduce of each gives the totals."""

    def __init__(self) -> None:
        self._totals: dict[str, Tensor] = {}

    def add(self, **values: Tensor) -> None:
        for name, value in values.items():
            wide = value.detach().to(torch.float32 if value.is_mps else torch.float64)
            self._totals[name] = self._totals.get(name, 0) + wide

    def pop_totals(self) -> dict[str, Tensor]:
        totals, self._totals = self._totals, {}
        if distributed.is_available() and distributed.is_initialized():
            for total in totals.values():
                distributed.all_reduce(total)
        return totals
