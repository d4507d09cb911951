"""Our batch in the terms of another library, and its result in ours."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from sparselight import ops, scn
from sparselight.ops import SparseTensor

from ..utils.spelling import unknown
from . import minkowski, spconv
from .checks import as_coordinates


class Exchange:
    """One batch, with its rows sorted by sample and its empty samples left out.

    Models count their samples from the coordinates, and find each one's rows from offsets.

    Args:
        x: the batch.
        library: a key of `LIBRARIES`.
        grid_size: the model's grid. By default it is that of `x`, or else just large enough.
        alignment: an unbounded sample is moved into the grid by a multiple of this.
    """

    def __init__(
        self, x: SparseTensor, library: str, grid_size: tuple[int, ...] | None, alignment: int
    ) -> None:
        self._x, self._library = x, library
        self._order = x.coords[:, 0].argsort(stable=True)
        coords = x.coords[self._order]
        self._present, samples, self._counts = coords[:, 0].unique_consecutive(
            return_inverse=True, return_counts=True
        )
        positions = coords[:, 1:]
        needs_grid = library != "minkowski"
        if needs_grid and x.spatial_size is None:
            # Each by itself, so that a sample's result does not depend on the rest of its batch.
            least = positions.new_zeros(len(self._present), x.dim).scatter_reduce_(
                0, samples[:, None].expand_as(positions), positions, "amin", include_self=False
            )
            positions = positions - (least // alignment * alignment)[samples]
        last = positions.amax(0)
        # A spare block, so that the grid's end cuts off no padded window.
        self._size = grid_size or x.spatial_size or ((last // alignment + 2) * alignment).tolist()
        if needs_grid and (last >= last.new_tensor(self._size)).any():
            raise ValueError(
                f"a sample reaches the position {last.tolist()}, outside the model's grid_size "
                f"{list(self._size)}; use a larger one, smaller samples or a smaller alignment"
            )
        self._coords = torch.cat([samples[:, None], positions], 1)
        self._features = ops.take_rows(x.features, self._order)

    def filled(self, template: Any) -> Any:
        """Nested lists and mappings, with each name of `VALUES` replaced by its value."""
        return map_names(template, lambda name: VALUES[name](self))

    def returned(self, result: Any, per_site: bool) -> SparseTensor | Tensor:
        """The model's result on our sites and samples. `per_site` says what a tensor's rows are."""
        if isinstance(result, minkowski.TensorField):
            return self._per_site(result.F)
        if isinstance(result, minkowski.SparseTensor):
            if not any(result.tensor_stride):
                return self._per_sample(result.F)
            cells = result.C.long() // result.C.new_tensor([1, *result.tensor_stride])
            return self._on_sites(result.F, cells, None)
        if isinstance(result, spconv.SparseConvTensor):
            return self._on_sites(result.features, result.indices.long(), result.spatial_shape)
        if isinstance(result, scn.SparseConvNetTensor):
            coords = result.get_spatial_locations().roll(1, 1).to(self._coords.device)
            return self._on_sites(result.features, coords, result.spatial_size)
        if not isinstance(result, Tensor):
            parts = f" with {list(result)}" if isinstance(result, dict) else ""
            raise TypeError(
                f"the model gave a {type(result).__name__}{parts}; "
                "set output to the key or index of the tensor in it"
            )
        return self._per_site(result) if per_site else self._per_sample(result)

    def _per_site(self, rows: Tensor) -> SparseTensor:
        if rows.dim() != 2 or len(rows) != len(self._order):
            raise ValueError(
                f"expected a row for each of {len(self._order)} sites, got {list(rows.shape)}"
            )
        return self._x.with_features(ops.take_rows(rows, self._order.argsort()))

    def _per_sample(self, rows: Tensor) -> Tensor:
        if rows.dim() < 2 or len(rows) != len(self._present):
            raise ValueError(
                f"expected a row for each of {len(self._present)} samples or "
                f"{len(self._order)} sites, got shape {list(rows.shape)}"
            )
        return rows.new_zeros(self._x.batch_size, *rows.shape[1:]).index_copy(
            0, self._present, rows
        )

    def _on_sites(self, features: Tensor, coords: Tensor, size: Any) -> SparseTensor:
        """On the input's sites if it has just those, and otherwise on the model's own grid."""
        if torch.equal(coords, self._coords):
            return self._per_site(features)
        ours = SparseTensor(features, self._with_our_samples(coords), size, self._x.batch_size)
        if coords.shape == self._coords.shape:
            rows = ops.find_rows(ours, self._with_our_samples(self._coords))
            if (rows >= 0).all():
                return self._per_site(ops.take_rows(features, rows))
        return ours

    def _with_our_samples(self, coords: Tensor) -> Tensor:
        return torch.cat([self._present[coords[:, :1]], coords[:, 1:]], 1)

    def _their_coords(self) -> Tensor:
        if self._library == "scn":
            return self._coords.roll(-1, 1).cpu()
        return as_coordinates(self._coords)

    def _tensor(self) -> Any:
        features, coords, samples = self._features, self._their_coords(), len(self._present)
        if self._library == "minkowski":
            return minkowski.SparseTensor(features, coords)
        if self._library == "spconv":
            return spconv.SparseConvTensor(features, coords, list(self._size), samples)
        return scn.InputLayer(self._x.dim, self._size, mode=0)([coords, features, samples])

    def _field(self) -> minkowski.TensorField:
        centres = self._coords + pad(self._coords.new_ones(self._x.dim) / 2, (1, 0))
        return minkowski.TensorField(self._features, centres)


VALUES: dict[str, Callable[[Exchange], Any]] = {
    "tensor": Exchange._tensor,
    "field": Exchange._field,
    "coords": Exchange._their_coords,
    "features": lambda batch: batch._features,
    "positions": lambda batch: as_coordinates(batch._coords[:, 1:]),
    "centres": lambda batch: batch._coords[:, 1:] + 0.5,
    "samples": lambda batch: batch._coords[:, 0],
    "offsets": lambda batch: batch._counts.cumsum(0),
    "batch_size": lambda batch: len(batch._present),
    "spatial_size": lambda batch: list(batch._size),
}


def map_names(template: Any, value_of: Callable[[str], Any]) -> Any:
    """Replace each text in nested lists and mappings, which must name one of `VALUES`."""
    if isinstance(template, dict):
        return {key: map_names(part, value_of) for key, part in template.items()}
    if isinstance(template, list | tuple):
        return [map_names(part, value_of) for part in template]
    if isinstance(template, str) and template not in VALUES:
        raise ValueError(f"inputs has an {unknown('value', template, VALUES)}")
    return value_of(template) if isinstance(template, str) else template
