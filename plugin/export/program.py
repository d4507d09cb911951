"""A model as a `torch.export` program."""

import json
from pathlib import Path

import torch
from torch.export import ExportedProgram

from sparselight.ops import SparseTensor

from ..utils.files import check_output, writing
from .errors import naming_layers, quietly
from .source import Model, source_of

METADATA_FILE = "sparselight.json"


def export_program(
    model: Model,
    path: str | Path | None = None,
    *,
    prepare: bool = False,
    example: SparseTensor | None = None,
    trust: bool = False,
    overwrite: bool = False,
) -> ExportedProgram:
    """Record a model with `torch.export`, in torch's own operators, for any number of sites.

    The program takes the required inputs of `export_onnx`'s graph in their order, and gives its
    outputs in a dictionary. It is checked in the same way.

    Args:
        model, prepare, example, trust, overwrite: as for `export_onnx`.
        path: a `.pt2` file to write. `torch.export.load` opens it without sparselight, and finds
            the metadata as JSON in its extra file `sparselight.json`.

    Raises:
        ExportError: as for `export_onnx`.
    """
    if path is not None:
        path = Path(path).expanduser()
        check_output(path, overwrite)
    source = source_of(model, prepare, example, trust)
    with quietly(), naming_layers(source.graph):
        program = torch.export.export(
            source.graph, source.example, dynamic_shapes=source.dynamic_shapes
        )
    module = program.module()
    source.check(lambda inputs: module(*inputs))
    if path is not None:
        for node in program.graph.nodes:
            node.meta.pop("stack_trace", None)  # it names the files of this machine
        with writing(path, overwrite=overwrite) as file:
            metadata = {METADATA_FILE: json.dumps(source.metadata)}
            torch.export.save(program, file, extra_files=metadata)
    return program
