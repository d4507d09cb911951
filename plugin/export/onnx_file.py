"""A model as an ONNX file of standard operators."""

import importlib.util
import json
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from sparselight.ops import SparseTensor
from sparselight.ops.traced.checks import RULE_KEY
from sparselight.ops.traced.products import GATHERED_PRODUCT

from ..utils.files import write_bytes
from .errors import ExportError, naming_layers, quietly
from .source import Inputs, Model, Source, source_of

OPSET = 18
_IR_VERSION = 8  # that of the opset; runtimes refuse one that is newer than they are
_EXTRA = ("onnx", "onnxscript", "onnxruntime")


def export_onnx(
    model: Model,
    path: str | Path,
    *,
    prepare: bool = False,
    example: SparseTensor | None = None,
    trust: bool = False,
) -> float:
    """Write a model as an ONNX graph of standard operators, for any number of sites and samples.

    The inputs are `coords`, int64 `[sites, 1 + axes]` with the sample first, and float32
    `features`. The first output has a row for each sample, or for each site in the input's order.
    Before the file is written, ONNX Runtime runs the graph on other sites than it was recorded on.
    docs/deploying.md has the other outputs and the metadata.

    Args:
        model: the path of a `model.safetensors` file, or a network, which is not changed.
        path: of the `.onnx` file.
        prepare: put the preparation inside, so that the graph takes one drawing's `points` and
            `strokes`, or one shape's or scan's `points` and `fields`. It needs a model file.
        example: an input, for a network that was not built from a spec. Only its width, its number
            of axes and its `spatial_size` count.
        trust: let the file import the modules that it names, as for `load_model`.

    Returns:
        The greatest difference from sparselight's own result in that run, as a share of the
        largest output or of 1.

    Raises:
        ExportError: if a layer cannot be exported, or the difference is above 1e-4.
    """
    if missing := [name for name in _EXTRA if importlib.util.find_spec(name) is None]:
        raise ExportError(
            f"writing ONNX needs {', '.join(missing)}, of the extra `onnx`; "
            f"run: pip install {' '.join(_EXTRA)}"
        )
    source = source_of(model, prepare, example, trust)
    with quietly():
        data = _translated(source)
    error = source.check(partial(_run, data, source))
    write_bytes(Path(path).expanduser(), data)
    return error


def _translated(source: Source) -> bytes:
    from onnxscript import ir, optimizer

    from .onnx_blocks import gathered_product

    with naming_layers(source.graph):
        program = torch.onnx.export(
            source.graph,
            source.example,
            input_names=source.graph.inputs,
            output_names=source.output_names,
            dynamic_shapes=source.dynamic_shapes.dynamic_shapes(source.graph, source.example),
            opset_version=OPSET,
            custom_translation_table={GATHERED_PRODUCT: gathered_product},
            optimize=False,  # its rewriting is slow, and runtimes do their own
            verbose=False,
        )
    assert program is not None
    model = program.model
    optimizer.inline(model)
    optimizer.fold_constants(model)
    optimizer.remove_unused_nodes(model)
    for number, node in enumerate(model.graph.all_nodes()):
        if node.domain:
            raise ExportError(f"the operator {node.domain}::{node.op_type} is not standard ONNX")
        # ONNX Runtime's error names the node that failed, and so the rule that the input broke.
        node.name = f"{node.metadata_props.get(RULE_KEY, node.op_type)} ({number})"
    _name_lengths(model.graph, source)
    ir.passes.common.ClearMetadataAndDocStringPass()(model)  # they name this machine's files
    model.producer_name, model.producer_version = "sparselight", version("sparselight")
    model.ir_version = _IR_VERSION
    model.metadata_props.update({key: json.dumps(value) for key, value in source.metadata.items()})
    data: bytes = ir.to_proto(model).SerializeToString()
    return data


def _name_lengths(graph: Any, source: Source) -> None:
    """Give the varying axes of the inputs and outputs names that a reader knows.

    The shapes of other values go. From equal names there, a runtime would take values for equally
    long before the graph has checked that.
    """
    from onnxscript import ir

    outputs = set(graph.outputs)
    for node in graph.all_nodes():
        for value in node.outputs:
            if value not in outputs:
                value.shape = None
    length = "sites" if "coords" in source.graph.inputs else "points"
    for values, name in ((graph.inputs, length), (graph.outputs, source.metadata["rows"])):
        for value in values:
            others = [side if isinstance(side, int) else None for side in value.shape[1:]]
            value.shape = ir.Shape([name, *others])


def _run(data: bytes, source: Source, inputs: Inputs) -> dict[str, Tensor]:
    import onnxruntime

    session = onnxruntime.InferenceSession(data, providers=["CPUExecutionProvider"])
    feed = {name: tensor.numpy() for name, tensor in zip(source.graph.inputs, inputs, strict=True)}
    arrays = session.run(source.output_names, feed)
    return dict(zip(source.output_names, map(torch.from_numpy, arrays), strict=True))
