"""The totals that scripts zero and read as attributes of the package."""

import sys
from typing import Any

_MULTIPLY_ADDS, _HIDDEN_STATES = "forward_pass_multiplyAdd_count", "forward_pass_hidden_states"


def count(multiply_adds: int, hidden_states: int) -> None:
    """Add a layer's work to the package's two `forward_pass_...` totals."""
    totals = _package_attributes()
    totals[_MULTIPLY_ADDS] += multiply_adds
    totals[_HIDDEN_STATES] += hidden_states


def read_counters() -> tuple[int, int]:
    """The multiply-adds and the hidden states."""
    totals = _package_attributes()
    return totals[_MULTIPLY_ADDS], totals[_HIDDEN_STATES]


def zero_counters() -> None:
    _package_attributes().update({_MULTIPLY_ADDS: 0, _HIDDEN_STATES: 0})


def _package_attributes() -> dict[str, Any]:
    return vars(sys.modules[__name__.rpartition(".")[0]])
