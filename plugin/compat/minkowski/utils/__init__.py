"""Preparing data and weights for the layers of `sparselight.compat.minkowski`."""

from ....utils.missing_names import missing_name
from .collation import SparseCollation, batch_sparse_collate, batched_coordinates, sparse_collate
from .init import kaiming_normal_
from .quantization import fnv_hash_vec, ravel_hash_vec, sparse_quantize, unique_coordinate_map

__all__ = [
    "SparseCollation",
    "batch_sparse_collate",
    "batched_coordinates",
    "fnv_hash_vec",
    "kaiming_normal_",
    "ravel_hash_vec",
    "sparse_collate",
    "sparse_quantize",
    "unique_coordinate_map",
]

_REPLACEMENTS = {"summary": "print(model)", "gradcheck": "torch.autograd.gradcheck"}


def __getattr__(name: str) -> object:
    raise missing_name(__name__, "MinkowskiEngine", name, __all__, _REPLACEMENTS)
