"""A model as an ONNX file of standard operators."""

import importlib.util
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from sparselight.ops import SparseTensor

from ..utils.files import check_output, write_bytes
from ..utils.imports import extra_advice
from .errors import ExportError, quietly
from .source import Exportable, Inputs, Model, source_of

_EXTRA = ("onnx", "onnxscript", "onnxruntime")
_ERRORS_ONLY = 3


def export_onnx(
    model: Model,
    path: str | Path,
    *,
    prepare: bool = False,
    example: SparseTensor | None = None,
    trust: bool = False,
    overwrite: bool = False,
) -> float:
    """Write a model as an ONNX graph of standard operators, for any number of sites and samples.

    The inputs are `coords`, int64 `[sites, 1 + axes]` with the sample first, and float32
    `features`. The first output has a row for each sample, or for each site in the input's order.
    The optional int64 scalar `batch_size` gives the number of samples, if the last may be empty.
    Before the file is written, ONNX Runtime runs the graph on other sites than it was recorded on.
    docs/reference/onnx.md has the other outputs and the metadata.

    Args:
        model: the path of a `model.safetensors` file, or a network, which is not changed.
        path: of the `.onnx` file.
        prepare: put the preparation inside, so that the graph takes one drawing's `points` and
            `strokes`, or one shape's or scan's `points` and `fields`. It needs a model file.
        example: an input, for a network that was not built from a spec. Only its width, its number
            of axes and its `spatial_size` count.
        trust: let the file import the modules that it names, as for `load_model`.
        overwrite: replace a file at `path`. Otherwise that is refused before any work.

    Returns:
        The greatest difference from sparselight's own result in that run, as a share of the
        largest output or of 1.

    Raises:
        ExportError: if a layer cannot be exported, or the difference is above 1e-4.
    """
    path = Path(path).expanduser()
    check_output(path, overwrite)
    if missing := [name for name in _EXTRA if importlib.util.find_spec(name) is None]:
        raise ExportError(f"writing ONNX needs {', '.join(missing)}, from {extra_advice('onnx')}")
    from .onnx_translation import translated

    source = source_of(model, prepare, example, trust, with_batch_size=True)
    with quietly():
        data = translated(source)
    error = source.check(partial(_run, data, source))
    write_bytes(path, data, overwrite=overwrite)
    return error


def _run(data: bytes, source: Exportable, inputs: Inputs) -> dict[str, Tensor]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = _ERRORS_ONLY
    session = onnxruntime.InferenceSession(data, options, providers=["CPUExecutionProvider"])
    feed = {name: tensor.numpy() for name, tensor in zip(source.input_names, inputs, strict=True)}
    arrays = session.run(source.output_names, feed)
    return dict(zip(source.output_names, map(torch.from_numpy, arrays), strict=True))
