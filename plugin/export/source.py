"""A model made ready to be recorded, with what it takes to check the recording."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from sparselight.datamodules.kinds.inputs import InputShape, shape_of
from sparselight.datamodules.scans import ScanData
from sparselight.ops import SparseTensor

from ..models.description import Description, describe_trained, network_copy
from ..models.storage import rebuild
from ..models.units import scales_on_grid, voxel_size_of
from ..nn import Flatten, Sequential, ToDense
from ..nn.heads import MAIN
from ..prediction import Predictor
from ..prediction.decoders import ClassDecoder, ValueDecoder
from ..prediction.heads import Decoders
from ..prediction.objects.decoders import ObjectDecoder
from .errors import ExportError, naming_layers
from .graphs import BATCH_SIZE, Graph, GraphDecoder, Outputs, PointGraph, SiteGraph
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
        output_rows: each output's name in order, and what its rows are for.
        probe: other inputs.
        expected: sparselight's own first output of each head for those. The others follow from it.
    """

    graph: Graph
    metadata: dict[str, Any]
    example: Inputs
    output_rows: dict[str, str]
    probe: Inputs
    expected: dict[str, Tensor]

    @property
    def output_names(self) -> list[str]:
        return list(self.output_rows)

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
        return max(_error(outputs[name].detach(), own) for name, own in self.expected.items())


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
    generator = np.random.default_rng(0)
    from_zero = any(isinstance(module, ToDense | Flatten) for module in network.modules())
    sites, other_sites = (random_sites(generator, shape, s, from_zero) for s in ([0, 1], [0, 2, 3]))
    x = SparseTensor(sites[1], sites[0], shape.spatial_size)
    decoders = _graph_decoders(network, x, Decoders.of_model(description, False, trust))
    on_grid = decoders.mapped(lambda _, own: _on_grid(own, voxel_size_of(description)))
    metadata = _metadata(description, decoders, shape, "points" if prepare else "sites")
    if prepare:
        if on_grid != decoders and voxel_size_of(description) is None:
            raise ExportError("prepare cannot scale Vectors for an encoder that fits each sample")
        predictor = _predictor(model, trust)
        predictor.decoders = decoders
        return _from_points(network, on_grid, metadata, predictor, generator)
    graph = SiteGraph(network, on_grid, shape).eval()
    recorded: Inputs = sites
    probe: Inputs = other_sites
    if with_batch_size and not all(decoder.per_point for decoder in decoders.each.values()):
        recorded, probe = (*sites, torch.tensor(2)), (*other_sites, torch.tensor(5))
    return _exportable(graph, metadata, recorded, probe, graph(*probe))


def _from_points(
    network: nn.Module,
    decoders: Decoders,
    metadata: dict[str, Any],
    predictor: Predictor,
    generator: np.random.Generator,
) -> Exportable:
    preparation = preparation_of(predictor.data, metadata["dim"])
    graph = PointGraph(network, decoders, preparation).eval()
    example, probe = preparation.random_inputs(generator), preparation.random_inputs(generator)
    arrays = predictor(**preparation.predictor_arguments(*probe)).arrays
    results = {name: torch.from_numpy(array) for name, array in arrays.items()}
    return _exportable(graph, metadata | preparation.metadata(), example, probe, results)


def _exportable(
    graph: Graph, metadata: dict[str, Any], example: Inputs, probe: Inputs, results: Outputs
) -> Exportable:
    """`results` are sparselight's own for the probe."""
    rows, firsts = {}, dict[str, str]()
    for name in results:
        head = name.rpartition("/")[0]
        rows[name] = (metadata["heads"][head] if head else metadata)["rows"]
        firsts.setdefault(head, name)
    expected = {name: results[name] for name in firsts.values()}
    return Exportable(graph, metadata, example, rows, probe, expected)


def _opened(model: Model, trust: bool) -> tuple[nn.Module, Description]:
    """A network of our own to change, and what is known of it."""
    if isinstance(model, nn.Module) and hasattr(model, "saved_description"):  # a task
        description = describe_trained(model)
        network = network_copy(model, description)
    elif isinstance(model, nn.Module):
        network = copy.deepcopy(model).to("cpu", torch.float32).eval()
        description = dict.fromkeys(("task", "task_settings", "decoder", "heads", "encoding"))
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


def _graph_decoders(network: nn.Module, x: SparseTensor, saved: Decoders) -> Decoders:
    """Run the network, and give each of its heads a `GraphDecoder` for the rows that it has."""
    with naming_layers(nn.ModuleDict({"network": network})):
        output = network(x)
    if isinstance(output, Mapping) and not (saved.others or saved.main_name):
        first, *others = output  # a bare module does not say which head is a task's own
        saved = Decoders(saved.main, dict.fromkeys(others), first)
    decoders = {
        head: GraphDecoder(per_point=_gives_sites(network, x, y), decoder=saved.each.get(head))
        for head, y in saved.by_head(output).items()
    }
    return Decoders(decoders.pop(MAIN), decoders, saved.main_name)


def _on_grid(outputs: Any, voxel_size: Any) -> Any:
    """Fold the way back from the grid into a decoder of vectors. No graph turns its input."""
    decoder = outputs.decoder
    if not outputs.has_vectors:
        return outputs
    if not isinstance(decoder, ValueDecoder):
        raise ExportError(f"cannot export the vectors of {type(decoder).__name__}")
    scales = scales_on_grid(asdict(decoder), voxel_size)
    return replace(outputs, decoder=replace(decoder, std=scales, vectors=()))


def _gives_sites(network: nn.Module, x: SparseTensor, y: Any) -> bool:
    """Whether the output `y` has a row for each site of the input, and not for each sample."""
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
    description: Description, decoders: Decoders, shape: InputShape, point_rows: str
) -> dict[str, Any]:
    def of_head(outputs: Any) -> dict[str, Any]:
        rows, decoder = {"rows": point_rows if outputs.per_point else "samples"}, outputs.decoder
        kind = "classes" if isinstance(decoder, ClassDecoder) else "targets"
        return rows if decoder is None else rows | {kind: decoder.names}

    metadata = {"format_version": FORMAT_VERSION, "task": description["task"], **shape._asdict()}
    metadata |= of_head(decoders.main)
    if isinstance(own := getattr(decoders.main, "decoder", None), ObjectDecoder):
        metadata |= {"things": own.things, "grouping": own.grouping}
    if decoders.others:
        metadata["heads"] = {name: of_head(own) for name, own in decoders.others.items()}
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
