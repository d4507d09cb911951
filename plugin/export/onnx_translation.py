"""From a module to ONNX, by torch's exporter. This file needs onnxscript."""

import json
from importlib.metadata import version
from typing import Any

import torch
from onnxscript import ir, optimizer, rewriter
from onnxscript import opset18 as op
from onnxscript.rewriter.rules.common import no_op_transpose_rule

from sparselight.ops.core.traced.checks import RULE_KEY
from sparselight.ops.core.traced.products import GATHERED_PRODUCT

from .errors import ExportError, naming_layers
from .graphs import BATCH_SIZE, UP_TO_LAST_SITE
from .onnx_blocks import gathered_product
from .source import Exportable

_OPSET = 18
_IR_VERSION = 8  # that of the opset; runtimes refuse one that is newer than they are


def _stable_sort(
    values: Any, stable: bool | None = True, dim: int = -1, descending: bool = False
) -> Any:
    """Torch's exporter lacks it, although ONNX's `TopK` keeps equal values in their order."""
    length = op.Gather(op.Shape(values), op.Constant(value_ints=[dim]))
    return op.TopK(values, length, axis=dim, largest=int(descending))


_TRANSLATIONS: dict[Any, Any] = {
    GATHERED_PRODUCT: gathered_product,
    torch.ops.aten.sort.stable: _stable_sort,
}


def translated(source: Exportable) -> bytes:
    """The bytes of its ONNX file."""
    with naming_layers(source.graph):
        program = torch.onnx.export(
            source.graph,
            source.example,
            input_names=source.input_names,
            output_names=source.output_names,
            dynamic_shapes=source.dynamic_shapes.dynamic_shapes(source.graph, source.example),
            opset_version=_OPSET,
            custom_translation_table=_TRANSLATIONS,
            optimize=False,  # its rewriting is slow, and runtimes do their own
            verbose=False,
        )
    assert program is not None
    model = program.model
    optimizer.inline(model)
    optimizer.fold_constants(model)
    rewriter.rewrite(model, [no_op_transpose_rule])  # ONNX Runtime 1.20 fuses those wrongly
    optimizer.remove_unused_nodes(model)
    for number, node in enumerate(model.graph.all_nodes()):
        if node.domain:
            raise ExportError(f"the operator {node.domain}::{node.op_type} is not standard ONNX")
        # ONNX Runtime's error names the node that failed, and so the rule that the input broke.
        node.name = f"{node.metadata_props.get(RULE_KEY, node.op_type)} ({number})"
    _name_lengths(model.graph, source)
    for value in model.graph.inputs:
        if value.name == BATCH_SIZE:  # an initializer of an input's name is its default
            value.const_value = ir.tensor(UP_TO_LAST_SITE, ir.DataType.INT64, BATCH_SIZE)
            model.graph.register_initializer(value)
    ir.passes.common.ClearMetadataAndDocStringPass()(model)  # they name this machine's files
    model.producer_name, model.producer_version = "sparselight", version("sparselight")
    model.ir_version = _IR_VERSION
    model.metadata_props.update({key: json.dumps(value) for key, value in source.metadata.items()})
    data: bytes = ir.to_proto(model).SerializeToString()
    return data


def _name_lengths(graph: ir.Graph, source: Exportable) -> None:
    """Give the varying axes of the inputs and outputs names that a reader knows.

    The shapes of other values go. From equal names there, a runtime would take values for equally
    long before the graph has checked that.
    """
    outputs = set(graph.outputs)
    for node in graph:
        for value in node.outputs:
            if value not in outputs:
                value.shape = None
    length = "sites" if "coords" in source.graph.inputs else "points"
    named = [(value, length) for value in graph.inputs if value.name != BATCH_SIZE]
    for value, name in [*named, *zip(graph.outputs, source.output_rows.values(), strict=True)]:
        others = [side if isinstance(side, int) else None for side in value.shape[1:]]
        value.shape = ir.Shape([name, *others])
