"""Finding the sites that a strided or transposed operator writes."""

from typing import NamedTuple

from ..common.geometry import Geometry, Size, format_size
from .kernel_map import KernelMap
from .sites import Parent, Sites, check_same_batch
from .tensor import SparseTensor, unpack


class Route(NamedTuple):
    """The sites that an operator writes, and how they connect to the sites of its input."""

    kernel_map: KernelMap  # always from the finer sites to the coarser
    reverse: bool  # whether the operator follows the map backwards, from coarse to fine
    sites: Sites  # of the output
    parent: Parent | None  # of the output


def route_in_place(x: SparseTensor, geometry: Geometry) -> Route:
    """To the input's own sites, as in a submanifold convolution."""
    sites, parent = _sites_and_parent(x, geometry)
    return Route(sites.map_to(sites, geometry), False, sites, parent)


def route_down(x: SparseTensor, geometry: Geometry, target: SparseTensor | None = None) -> Route:
    """To the sites of `target`, or without one to every window that holds a site of `x`."""
    fine, parent = _sites_and_parent(x, geometry)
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
    """To finer sites, which are the first of these that applies.

    1. The sites of `target`.
    2. With an `output_padding`, even of zeros, every site that the kernel reaches from `x`.
    3. The sites that `x` was downsampled from.
    """
    coarse, parent = _sites_and_parent(x, geometry)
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
        fine, parent = parent.sites, parent.parent
    return Route(fine.map_to(coarse, geometry), True, fine, parent)


def _sites_and_parent(x: SparseTensor, geometry: Geometry) -> tuple[Sites, Parent | None]:
    _, sites, parent = unpack(x)
    if sites.dim != len(geometry.kernel_size):
        raise ValueError(f"expected an input with {geometry.dim} spatial axes, got {sites.dim}")
    return sites, parent


def _check_related(fine: Sites, coarse: Sites, geometry: Geometry) -> None:
    check_same_batch(fine, coarse)
    fine_size, coarse_size = fine.grid.spatial_size, coarse.grid.spatial_size
    if fine_size and coarse_size and geometry.coarse_size(fine_size) != coarse_size:
        raise ValueError(
            f"target does not match the geometry ({geometry}), which takes the size "
            f"{format_size(fine_size)} to {format_size(geometry.coarse_size(fine_size))}, "
            f"not to {format_size(coarse_size)}"
        )
