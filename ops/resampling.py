"""Finding the sites that a strided or transposed operator writes."""

from typing import NamedTuple

from .geometry import Geometry, Size, format_size
from .kernel_map import KernelMap
from .sites import Parent, Sites
from .tensor import SparseTensor, unpack


class Route(NamedTuple):
    """The way from an operator's input to its output."""

    kernel_map: KernelMap
    reverse: bool
    sites: Sites
    parent: Parent | None


def route_in_place(x: SparseTensor, geometry: Geometry) -> Route:
    _, sites, parent = _unpack(x, geometry)
    return Route(sites.map_to(sites, geometry), False, sites, parent)


def route_down(x: SparseTensor, geometry: Geometry, target: SparseTensor | None = None) -> Route:
    _, fine, parent = _unpack(x, geometry)
    if target is None:
        coarse = fine.coarser(geometry)
    else:
        coarse = unpack(target, "target")[1]
        _check_related(fine, coarse, geometry)
    return Route(fine.map_to(coarse, geometry), False, coarse, Parent(fine, geometry, parent))


def route_up(
    x: SparseTensor,
    geometry: Geometry,
    target: SparseTensor | None = None,
    output_padding: Size | None = None,
) -> Route:
    """To `target`; else, given an `output_padding`, to all that `x` reaches; else to its parent."""
    _, coarse, parent = _unpack(x, geometry)
    if target is not None:
        _, fine, parent = unpack(target, "target")
        _check_related(fine, coarse, geometry)
    elif output_padding is not None:
        fine = coarse.finer(geometry, output_padding)
        parent = parent.parent if parent and parent.geometry == geometry else None
    elif parent is None:
        raise ValueError(
            "there are no finer sites to return to, since the input did not come from a strided "
            "convolution or a pool; pass generative=True to make new sites, or target= to name them"
        )
    elif parent.geometry != geometry:
        raise ValueError(
            f"the geometry ({geometry}) does not match the downsampling that it undoes "
            f"({parent.geometry}); match it, or pass target= or generative=True"
        )
    else:
        fine, _, parent = parent
    return Route(fine.map_to(coarse, geometry), True, fine, parent)


def check_same_batch(first: Sites, second: Sites) -> None:
    for name, one, other in (
        ("number of axes", first.dim, second.dim),
        ("batch_size", first.grid.batch_size, second.grid.batch_size),
        ("device", first.coords.device, second.coords.device),
    ):
        if one != other:
            raise ValueError(f"the tensors must have the same {name}, got {one} and {other}")


def _unpack(x: SparseTensor, geometry: Geometry) -> tuple[object, Sites, Parent | None]:
    features, sites, parent = unpack(x)
    if sites.dim != geometry.dim:
        raise ValueError(f"expected an input with {geometry.dim} spatial axes, got {sites.dim}")
    return features, sites, parent


def _check_related(fine: Sites, coarse: Sites, geometry: Geometry) -> None:
    check_same_batch(fine, coarse)
    fine_size, coarse_size = fine.grid.spatial_size, coarse.grid.spatial_size
    if fine_size and coarse_size and geometry.coarse_size(fine_size) != coarse_size:
        raise ValueError(
            f"target does not match the geometry ({geometry}), which takes the size "
            f"{format_size(fine_size)} to {format_size(geometry.coarse_size(fine_size))}, "
            f"not to {format_size(coarse_size)}"
        )
