"""Limits on a spec, so that a slip such as `repeat: 1000000` is an error and not a hang."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

MAX_DEPTH = 50
LIMITS = {"steps": 10_000, "values": 1_000_000, "weights": 1_000_000_000}

_FACTORIES = (torch.empty, torch.zeros, torch.ones)


def check_extent(spec: Any) -> None:
    """Refuse a spec that contains itself, or is huge once its shared parts are written out."""
    level, values = [spec], 0
    for _ in range(3 * MAX_DEPTH):  # a step may take a list and two mappings
        nested = [v.values() if isinstance(v, Mapping) else v for v in level if _is_nested(v)]
        values += sum(map(len, nested))
        if values > LIMITS["values"]:
            raise ValueError(f"the network is too large: the limit is {LIMITS['values']:,} values")
        if not (level := [member for members in nested for member in members]):
            return
    raise ValueError(f"the limit on nested steps and values is {MAX_DEPTH} levels")


def _is_nested(value: Any) -> bool:
    return isinstance(value, Mapping | list | tuple)


class Budget(TorchFunctionMode):
    """Counts what a build uses. As a context it counts weights before they are allocated."""

    def __init__(self) -> None:
        super().__init__()
        self.used = dict.fromkeys(LIMITS, 0)

    def spend(self, what: str, amount: int = 1) -> None:
        self.used[what] += amount
        if self.used[what] > LIMITS[what]:
            raise ValueError(f"the network is too large: the limit is {LIMITS[what]:,} {what}")

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if func in _FACTORIES:
            self.spend("weights", func(*args, **{**kwargs, "device": "meta"}).numel())
        return func(*args, **kwargs)
