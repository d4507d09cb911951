"""The arrays of a glTF file, which the format calls accessors."""

from pathlib import Path

import numpy as np

from ...core.samples import Array
from ..guards import broken, check_claim
from .gltf_file import Json, entry, read_buffer

_COMPONENT_TYPES = {5120: "i1", 5121: "u1", 5122: "<i2", 5123: "<u2", 5125: "<u4", 5126: "<f4"}
_COMPONENTS = {"SCALAR": 1, "VEC2": 2, "VEC3": 3, "VEC4": 4}
# A sparse array may be zeros but for a few values, so the file's size does not bound it.
_MAX_IMPLIED_ZEROS = 2**24


class Accessors:
    def __init__(self, path: Path, document: Json, own_buffer: bytes | None) -> None:
        self._path = path
        self._document = document
        self._buffers = [read_buffer(path, b, own_buffer) for b in document.get("buffers", [])]

    def read(self, index: int, name: str) -> Array:
        """Read `[count, components]` values, scaling normalised integers to fractions."""
        values = self.read_as_stored(index, name)
        if values.dtype.kind != "f" and self._document["accessors"][index].get("normalized"):
            return np.maximum(values / np.iinfo(values.dtype).max, -1)
        return values

    def read_as_stored(self, index: int, name: str) -> Array:
        accessor = entry(self._document["accessors"], index)
        if "sparse" not in accessor:
            return self._decode(accessor, name)
        sparse = accessor["sparse"]
        rows = self._decode(sparse["indices"] | {"type": "SCALAR", "count": sparse["count"]}, name)
        stored_as = {"byteOffset": 0, "count": sparse["count"]} | sparse["values"]
        replacements = self._decode(accessor | stored_as, name)
        if "bufferView" in accessor:
            values = self._decode(accessor, name)
        else:
            check_claim(self._path, accessor["count"], f"{name} values", _MAX_IMPLIED_ZEROS)
            values = np.zeros((accessor["count"], replacements.shape[1]), replacements.dtype)
        values[rows[:, 0]] = replacements
        return values

    def _decode(self, accessor: Json, name: str) -> Array:
        """Copy an accessor's `[count, components]` values out of its buffer, checking bounds."""
        if "bufferView" not in accessor:
            raise broken(self._path, f"it has no data for {name}, or has them only compressed")
        view = entry(self._document["bufferViews"], accessor["bufferView"])
        buffer = entry(self._buffers, view["buffer"])
        dtype = np.dtype(_COMPONENT_TYPES[accessor["componentType"]])
        components = _COMPONENTS[accessor["type"]]
        size = components * dtype.itemsize
        count, stride = accessor["count"], view.get("byteStride") or size
        view_start = view.get("byteOffset", 0)
        start = view_start + accessor.get("byteOffset", 0)
        end = min(view_start + view["byteLength"], len(buffer))
        if not 0 <= view_start <= start or stride < size or count < 1:
            raise broken(self._path, f"the offset, the stride or the count of {name} is too small")
        check_claim(self._path, count, f"{name} values", (end - start - size) // stride + 1)
        strides = stride, dtype.itemsize
        return np.ndarray((count, components), dtype, buffer, start, strides).copy()
