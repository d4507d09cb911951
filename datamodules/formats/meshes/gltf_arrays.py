"""The arrays of a glTF file, which the format calls accessors.

trimesh decodes them. Given a whole file, it passes over triangle fans and most fields of points,
and gives zeros for sparse arrays. So it is given one array at a time.
"""

import io
import json
from pathlib import Path
from typing import Any

import numpy as np

from ...core.samples import Array
from ..guards import broken, check_claim, optional
from .gltf_file import Json, entry, read_buffer

_COMPONENT_BYTES = {5120: 1, 5121: 1, 5122: 2, 5123: 2, 5125: 4, 5126: 4}
_COMPONENTS = {"SCALAR": 1, "VEC2": 2, "VEC3": 3, "VEC4": 4}
# A sparse array may be zeros but for a few values, so the file's size does not bound it.
_MOST_IMPLIED_ZEROS = 2**24


class Accessors:
    def __init__(self, path: Path, document: Json, own_buffer: bytes | None) -> None:
        self._trimesh = optional("trimesh", path)
        self._path = path
        self._document = document
        self._buffers = [read_buffer(path, b, own_buffer) for b in document.get("buffers", [])]

    def read(self, index: int, name: str) -> Array:
        """`[count, components]`. Integers that the file marks as normalized become fractions."""
        values = self.read_as_stored(index, name)
        if values.dtype.kind != "f" and self._document["accessors"][index].get("normalized"):
            return np.maximum(values / np.iinfo(values.dtype).max, -1)
        return values

    def read_as_stored(self, index: int, name: str) -> Array:
        accessor = entry(self._document["accessors"], index)
        if "sparse" not in accessor:
            return self._decoded(accessor, name)
        sparse = accessor["sparse"]
        places = self._decoded(
            sparse["indices"] | {"type": "SCALAR", "count": sparse["count"]}, name
        )
        stored_as = {"byteOffset": 0, "count": sparse["count"]} | sparse["values"]
        replacements = self._decoded(accessor | stored_as, name)
        if "bufferView" in accessor:
            values = self._decoded(accessor, name).copy()
        else:
            check_claim(self._path, accessor["count"], f"{name} values", _MOST_IMPLIED_ZEROS)
            values = np.zeros((accessor["count"], replacements.shape[1]), replacements.dtype)
        values[places[:, 0]] = replacements
        return values

    def _decoded(self, accessor: Json, name: str) -> Array:
        data, stride = self._bytes(accessor, name)
        form = {key: accessor[key] for key in ("componentType", "type", "count")}
        alone = {
            "buffers": [{"uri": "data"}],
            "bufferViews": [{"buffer": 0, "byteLength": len(data), "byteStride": stride}],
            "accessors": [form | {"bufferView": 0}],
            "meshes": [{"primitives": [{"mode": 0, "attributes": {"POSITION": 0}}]}],
        }
        scene: Any = self._trimesh.exchange.gltf.load_gltf(
            io.BytesIO(json.dumps(alone).encode()), resolver={"data": data}, skip_materials=True
        )
        (geometry,) = scene["geometry"].values()
        values: Array = geometry["vertices"].reshape(accessor["count"], -1)
        return values

    def _bytes(self, accessor: Json, name: str) -> tuple[bytes, int]:
        """The bytes of an accessor's values, and the distance from one value to the next."""
        if "bufferView" not in accessor:
            raise broken(self._path, f"it has no data for {name}, or has them only compressed")
        view = entry(self._document["bufferViews"], accessor["bufferView"])
        buffer = entry(self._buffers, view["buffer"])
        size = _COMPONENT_BYTES[accessor["componentType"]] * _COMPONENTS[accessor["type"]]
        count, stride = accessor["count"], view.get("byteStride") or size
        view_start = view.get("byteOffset", 0)
        start = view_start + accessor.get("byteOffset", 0)
        end = min(view_start + view["byteLength"], len(buffer))
        if not 0 <= view_start <= start or stride < size or count < 1:
            raise broken(self._path, f"the offset, the stride or the count of {name} is too small")
        check_claim(self._path, count, f"{name} values", (end - start - size) // stride + 1)
        return buffer[start : start + (count - 1) * stride + size], stride
