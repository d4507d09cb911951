"""From points to distinct cells."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import pad

from ...checks import FailedCheck, as_coordinates
from ..sites import distinct_sites, first_rows

_FNV_START, _FNV_PRIME = 14695981039346656037, 1099511628211


def unique_coordinate_map(coordinates: Tensor, tensor_stride: Any = 1) -> tuple[Tensor, Tensor]:
    """The first row of each distinct coordinate, in their order, and the number of each row's.

    Args:
        coordinates: `[P, columns]` integers.
        tensor_stride: has no effect, as in MinkowskiEngine.
    """
    sites, inverse = distinct_sites(pad(coordinates, (1, 0)), keep_order=True)
    return first_rows(inverse, len(sites.coords)), inverse


def sparse_quantize(
    coordinates: Any,
    features: Any = None,
    labels: Any = None,
    ignore_label: int = -100,
    return_index: bool = False,
    return_inverse: bool = False,
    return_maps_only: bool = False,
    quantization_size: Any = None,
    device: Any = "cpu",
) -> Any:
    """Round points down to cells, and keep the first point of each.

    Args:
        coordinates: `[P, D]`, an array or a tensor.
        features: `[P, C]`.
        labels: `[P]` integers.
        ignore_label: the label of a cell whose points disagree.
        return_index: also return the row of each kept point.
        return_inverse: also return the cell of each point.
        return_maps_only: return those two alone, or the first. It has no effect with `labels`.
        quantization_size: a cell's size, as one number or one for each axis; by default, 1.
        device: where to work, and to put the cells and the rows.

    Returns:
        The `[N, D]` int32 cells, then what there is of the features, the labels, the rows
        and the inverse; alone, or as a tuple. As in MinkowskiEngine, the cells and rows are
        tensors unless both `labels` and an array of `coordinates` are given.

    >>> sparse_quantize(torch.tensor([[0.9], [0.1], [0.2]]), quantization_size=0.5).tolist()
    [[1], [0]]
    """
    if coordinates.ndim != 2:
        raise FailedCheck(f"coordinates must be a matrix, got shape {list(coordinates.shape)}")
    for name, values in (("features", features), ("labels", labels)):
        if values is not None and len(values) != len(coordinates):
            raise FailedCheck(f"got {len(values)} rows of {name} for {len(coordinates)} points")
    cells = _cells_of(coordinates, quantization_size).to(device)
    kept, inverse = unique_coordinate_map(cells)
    if return_maps_only and labels is None:
        return (kept, inverse) if return_inverse else kept

    results = [as_coordinates(cells[kept])]
    if labels is not None:
        results.append(_agreed_labels(labels, kept, inverse, ignore_label))
    results += [kept] * return_index + [inverse] * return_inverse
    given: list[Any] = results
    if labels is not None and isinstance(coordinates, np.ndarray):
        given = [result.int().cpu().numpy() for result in results]
    if features is not None:
        is_array = isinstance(features, np.ndarray)
        given.insert(1, features[kept.cpu().numpy() if is_array else kept.to(features.device)])
    return given[0] if len(given) == 1 else tuple(given)


def _cells_of(coordinates: Any, size: Any) -> Tensor:
    """Divide in the points' own library and type, so that those on a border fall as they did."""
    if size is not None and not np.isscalar(size):
        is_array = isinstance(coordinates, np.ndarray)
        size = (
            np.asarray(size) if is_array else torch.as_tensor(size).float().to(coordinates.device)
        )
    scaled = coordinates if size is None else coordinates / size
    # Torch refuses an array with a negative stride, such as a flipped one.
    cells = torch.as_tensor(scaled if torch.is_tensor(scaled) else scaled.copy()).detach()
    return cells.floor() if cells.is_floating_point() else cells


def _agreed_labels(labels: Any, kept: Tensor, inverse: Tensor, ignore_label: int) -> Tensor:
    own = torch.as_tensor(labels).to(kept.device, torch.int64).reshape(len(inverse))
    agreed = own[kept]
    return agreed.index_fill(0, inverse[own != agreed[inverse]], ignore_label)


def ravel_hash_vec(arr: NDArray[Any]) -> NDArray[np.uint64]:
    """Number each row by its place in the bounding box of all.

    Args:
        arr: `[P, D]` whole numbers.
    """
    from_corner = (arr - arr.min(0)).astype(np.int64)
    places = np.ravel_multi_index(tuple(from_corner.T), from_corner.max(0) + 1)
    return np.asarray(places, dtype=np.uint64)


def fnv_hash_vec(arr: NDArray[Any]) -> NDArray[np.uint64]:
    """The 64-bit FNV-1 hash of each row, taking a number where that takes a byte.

    Args:
        arr: `[P, D]` whole numbers.
    """
    hashes = np.full(len(arr), _FNV_START, dtype=np.uint64)
    for column in arr.astype(np.int64).astype(np.uint64).T:
        hashes = (hashes * np.uint64(_FNV_PRIME)) ^ column
    return hashes
