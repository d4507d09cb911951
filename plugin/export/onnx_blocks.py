"""A convolution's product in ONNX, a block of sites at a time. This file needs onnxscript.

A block's gathered rows stay in the cache, and memory does not grow with the kernel's volume.
"""

from typing import Any

from onnxscript import FLOAT, INT64, graph, script
from onnxscript import opset18 as op


@script(default_opset=op)  # type: ignore[untyped-decorator]
def _in_blocks(rows: FLOAT, table: INT64, weight: FLOAT) -> FLOAT:
    # Blocks are equally long, with at most 1,024 sites. There is one even without any site.
    sites = op.Shape(table, end=1)
    blocks = sites / 1024 + 1
    length = sites / blocks + 1
    zero = op.Constant(value_ints=[0])
    padded = op.Pad(table, op.Concat(zero, zero, blocks * length - sites, zero, axis=0))
    shape = op.Concat(blocks, length, op.Shape(table, start=1), axis=0)

    @graph()  # type: ignore[untyped-decorator]
    def multiply(block: INT64[None, None]) -> FLOAT[None, None]:
        return op.MatMul(op.Flatten(op.Gather(rows, block)), weight)

    products = op.Scan(op.Reshape(padded, shape), body=multiply, num_scan_inputs=1)
    return op.Slice(op.Flatten(products, axis=2), zero, sites)


def gathered_product(rows: Any, table: Any, weight: Any) -> Any:
    """The translation of `GATHERED_PRODUCT`."""
    return _in_blocks(rows, table, op.Transpose(weight))
