"""A model made ready to be recorded, with what it takes to check the recording."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from sparselight.datamodules.kinds.inputs import InputShape, shape_of
from sparselight.datamodules.scans import ScanData
from sparselight.ops import SparseTensor

from ..models.storage import Description, rebuild
from ..nn import Flatten, Sequential, ToDense
from ..prediction import Predictor
from ..prediction.decoders import ClassDecoder, Decoder, saved_decoder
from .errors import ExportError, naming_layers
from .graphs import BATCH_SIZE, Graph, GraphDecoder, PointGraph, SiteGraph
from .preparation import preparation_of
from .probes import random_sites

Model = str | Path | nn.Module
Inputs = tuple[Tensor, ...]

FORMAT_VERSION = 1  # of the metadata
TOLERANCE = 1e-4  # a share of the largest output, or of 1


@dataclass(frozen=True)
class Exportable:
    """What is exported.

    Attributes:
        graph: the module to record.
        metadata: plain values that describe its inputs and outputs.
        example: the inputs to record it on.
        output_names: in their order.
        probe: other inputs.
        expected: sparselight's own first output for those. The other outputs follow from it.
    """

    graph: Graph
    metadata: dict[str, Any]
    example: Inputs
    output_names: list[str]
    probe: Inputs
    expected: Tensor

    @property
    def input_names(self) -> list[str]:
        return [*self.graph.inputs, BATCH_SIZE][: len(self.example)]

    @property
    def dynamic_shapes(self) -> torch.export.ShapesCollection:
        shapes = torch.export.ShapesCollection()
        for tensor in self.example[: len(self.graph.inputs)]:
            shapes[tensor] = {0: torch.export.Dim.DYNAMIC}
        return shapes

    def check(self, run: Callable[[Inputs], Mapping[str, Tensor]]) -> float:
        """The recorded graph's greatest error on the probe. Raises if it is beyond rounding."""
        try:
            outputs = run(self.probe)
        except Exception as error:
            cause = " ".join(str(error).split())[:300]
            raise ExportError(f"the exported graph does not run on other sites: {cause}") from error
        return _error(outputs[self.output_names[0]].detach(), self.expected)


def source_of(
    model: Model,
    prepare: bool,
    example: SparseTensor | None,
    trust: bool,
    with_batch_size: bool = False,
) -> Exportable:
    """The first four arguments are those of `export_onnx`.

    `with_batch_size` adds that input to a graph from sites that gives a row for each sample.
    """
    network, description = _opened(model, trust)
    shape = _input_shape(network, example)
    if _reads_dense_images(description):
        network = Sequential(ToDense(), network)
    decoder = saved_decoder(description, False, trust)
    generator = np.random.default_rng(0)
    from_zero = any(isinstance(module, ToDense | Flatten) for module in network.modules())
    sites, other_sites = (random_sites(generator, shape, s, from_zero) for s in ([0, 1], [0, 2, 3]))
    per_site = _gives_sites(network, SparseTensor(sites[1], sites[0], shape.spatial_size))

    outputs = GraphDecoder(per_point=per_site, decoder=decoder)
    metadata = _metadata(description, decoder, shape)
    if prepare:
        return _from_points(network, outputs, metadata, _predictor(model, trust), generator)
    graph = SiteGraph(network, outputs, shape).eval()
    recorded: Inputs = sites
    probe: Inputs = other_sites
    if with_batch_size and not per_site:
        recorded, probe = (*sites, torch.tensor(2)), (*other_sites, torch.tensor(5))
    results = graph(*probe)
    metadata["rows"] = "sites" if per_site else "samples"
    return Exportable(graph, metadata, recorded, list(results), probe, next(iter(results.values())))


def _from_points(
    network: nn.Module,
    outputs: GraphDecoder,
    metadata: dict[str, Any],
    predictor: Predictor,
    generator: np.random.Generator,
) -> Exportable:
    preparation = preparation_of(predictor.data, metadata["dim"])
    graph = PointGraph(network, outputs, preparation).eval()
    example, probe = preparation.random_inputs(generator), preparation.random_inputs(generator)
    predictor.decoder = outputs
    results = predictor(**preparation.predictor_arguments(*probe)).arrays
    expected = torch.from_numpy(next(iter(results.values())))
    metadata = metadata | preparation.metadata()
    metadata["rows"] = "points" if outputs.per_point else "samples"
    return Exportable(graph, metadata, example, list(results), probe, expected)


def _opened(model: Model, trust: bool) -> tuple[nn.Module, Description]:
    """A network of our own to change, and what is known of it."""
    if isinstance(model, nn.Module):
        network = copy.deepcopy(model).to("cpu", torch.float32).eval()
        description = dict.fromkeys(("task", "decoder", "encoding"))
        description["classes"] = getattr(model, "classes", None)
    else:
        network, description = rebuild(Path(model).expanduser(), trust)
    return network.requires_grad_(False), description


def _input_shape(network: nn.Module, example: SparseTensor | None) -> InputShape:
    if example is not None:
        if not isinstance(example, SparseTensor):
            raise TypeError(f"example must be a SparseTensor, got {type(example).__name__}")
        return shape_of(example)
    if (built := getattr(network, "built_from", None)) is None:
        raise ExportError(
            "the network was not built from a spec, so its input is not known; "
            "pass example=, any SparseTensor that it takes"
        )
    return InputShape(built["in_channels"], built["dim"], built["spatial_size"])


def _reads_dense_images(description: Description) -> bool:
    settings = (description["encoding"] or {}).get("settings") or {}
    return settings.get("threshold", 0) is None


def _gives_sites(network: nn.Module, x: SparseTensor) -> bool:
    """Whether the network gives a row for each of its input's sites, and not for each sample."""
    with naming_layers(nn.ModuleDict({"network": network})):
        y = network(x)
    if isinstance(y, Tensor) and y.shape[:1] == (x.batch_size,):
        return False
    if isinstance(y, SparseTensor) and torch.equal(*(t.coords.unique(dim=0) for t in (x, y))):
        return True
    gives = "other sites" if isinstance(y, SparseTensor) else f"a {type(y).__name__}"
    raise ExportError(
        f"cannot export the network, {type(network).__name__}: it must give a row for each sample "
        f"or for each of its input's sites, but it gives {gives}"
    )


def _predictor(model: Model, trust: bool) -> Predictor:
    if isinstance(model, nn.Module):
        raise ExportError("prepare needs the model's file, which says how its input is prepared")
    predictor = Predictor(Path(model).expanduser(), trust=trust)
    if isinstance(predictor.data, ScanData):
        predictor.data.drift = None  # random points are unlike any training scan
    return predictor


def _metadata(
    description: Description, decoder: Decoder | None, shape: InputShape
) -> dict[str, Any]:
    metadata = {"format_version": FORMAT_VERSION, "task": description["task"], **shape._asdict()}
    if decoder is not None:
        metadata["classes" if isinstance(decoder, ClassDecoder) else "targets"] = decoder.names
    if encoding := description["encoding"]:
        metadata["encoding"] = {key: encoding.get(key) for key in ("kind", "settings")}
    return metadata


def _error(found: Tensor, wanted: Tensor) -> float:
    if found.shape == wanted.shape:
        error = float((found - wanted).abs().max() / wanted.abs().max().clamp(min=1))
        if error <= TOLERANCE:
            return error
        difference = f"differ by {error:.1e}"
    else:
        difference = f"have the shape {list(found.shape)}, not {list(wanted.shape)}"
    raise ExportError(
        f"the exported graph does not agree with sparselight on other sites: its outputs "
        f"{difference}. A layer may be random, or keep state between calls"
    )
