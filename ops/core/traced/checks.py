"""Making a recorded graph fail on input that it would get wrong."""

from typing import NoReturn

import torch
from torch import Tensor

from ...common.torch_internals import assert_in_graph

RULE_KEY = "sparselight.rule"  # in the metadata of the ONNX nodes that check


def checked(values: Tensor, is_wrong: Tensor, rule: str) -> Tensor:
    """`values`, which the graph cannot compute if any of `is_wrong` is true.

    Args:
        values: integers or floats.
        is_wrong: booleans of any shape.
        rule: what the input must be, for the error's message.
    """
    faults = is_wrong.float().sum()
    if not torch.onnx.is_in_onnx_export():
        assert_in_graph(faults == 0, rule)
        return values
    # ONNX has no assertion, but an index out of range is an error.
    zero = torch.onnx.ops.symbolic(
        "Gather",
        (values.new_zeros(1), faults.long()),
        dtype=values.dtype,
        shape=(),
        metadata_props={RULE_KEY: rule},
    )
    return values + zero


def refuse_backends(*_: object) -> NoReturn:
    """For whatever would hand the sites of a graph to a compiled kernel."""
    raise NotImplementedError("this operator needs sparselight's kernels, and cannot be exported")
