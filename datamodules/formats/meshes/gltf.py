"""glTF and GLB: the meshes and points of the default scene, where its nodes put them.

The y axis is up in glTF, and stays so.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...core.errors import DataError
from ...core.samples import Array
from ..cloud import Cloud
from ..field_names import NORMALS, numbered_columns
from ..guards import MAX_POINTS, broken, check_claim
from ..joining import joined
from ..remarks import passed_over, remark
from ..rows import Rows, is_whole_below
from .gltf_arrays import Accessors
from .gltf_file import Json, entry, read_document
from .polygons import fan_triangles, strip_triangles

_POINTS, _TRIANGLES, _STRIP, _FAN = 0, 4, 5, 6  # modes of a primitive; 1 to 3 are lines
_COMPRESSIONS = ("draco", "meshopt", "spz")
_MAX_PRIMITIVES = 1_000_000


class _Use(NamedTuple):
    """A mesh's number, and the weights that a node gives its morph targets, if any."""

    mesh: int
    weights: tuple[float, ...]


def read_gltf(path: Path) -> Cloud:
    document, own_buffer = read_document(path)
    # A file that only uses a compression, without requiring it, also has the plain data.
    for extension in document.get("extensionsRequired", []):
        if any(word in extension.lower() for word in _COMPRESSIONS):
            cause = f"it is compressed with {extension}; unpack it first:"
            raise broken(path, f"{cause} npx @gltf-transform/cli copy IN.glb OUT.glb")
    try:
        accessors = Accessors(path, document, own_buffer)
        placements = list(_placements(path, document))
        _check_size(path, document, [use.mesh for use, _ in placements])
        meshes = {
            use: list(_primitives(path, entry(document["meshes"], use.mesh), use, accessors))
            for use in dict.fromkeys(use for use, _ in placements)
        }
    except DataError:  # which is a ValueError too
        raise
    except (KeyError, IndexError) as error:
        raise broken(path, f"it lacks an entry that it needs or refers to: {error}") from error
    except (TypeError, ValueError) as error:
        raise broken(path, f"an entry is not of the type that glTF asks for: {error}") from error
    unused = len(document.get("meshes", [])) - len({use.mesh for use in meshes})
    passed_over(path, unused, "mesh(es) outside the scene")
    placed = [(part, matrix) for use, matrix in placements for part in meshes[use]]
    if not placed:
        raise broken(path, "its scene has no triangles and no points")
    if len({part.faces is None for part, _ in placed}) > 1:
        remark(path, "it has both triangles and loose points; as a shape, only the triangles count")
    cloud = joined([_transform_part(part, matrix) for part, matrix in placed])
    return replace(cloud, metres=(1.0, 1.0, 1.0))


def _placements(path: Path, document: Json) -> Iterator[tuple[_Use, Array]]:
    """Yield each use of a mesh in the scene, with its transform to scene coordinates."""
    nodes = document.get("nodes") or [{"mesh": i} for i in range(len(document.get("meshes", [])))]
    if document.get("scenes"):
        roots = entry(document["scenes"], document.get("scene", 0)).get("nodes", [])
    else:
        children = {child for node in nodes for child in node.get("children", [])}
        roots = [index for index in range(len(nodes)) if index not in children]
    waiting, seen = [(index, np.eye(4)) for index in reversed(roots)], set()
    while waiting:
        index, matrix = waiting.pop()
        if index in seen:
            raise broken(path, f"node {index} has two parents, or is its own ancestor")
        seen.add(index)
        node = entry(nodes, index)
        own = _local_transform(node)
        if not np.isfinite(own).all():
            raise broken(path, f"the transform of node {index} is not finite numbers")
        matrix = matrix @ own
        if "EXT_mesh_gpu_instancing" in node.get("extensions", {}):
            cause = "EXT_mesh_gpu_instancing is not read; export it again without instancing"
            raise broken(path, cause)
        if "skin" in node:
            remark(path, "its skins are not applied, so its meshes are in their rest pose")
        if "mesh" in node:
            yield _Use(node["mesh"], tuple(node.get("weights", ()))), matrix
        waiting += [(child, matrix) for child in reversed(node.get("children", []))]


def _check_size(path: Path, document: Json, uses: list[int]) -> None:
    """Refuse a scene with too many primitives, vertices or corners, before decoding any.

    A small file can use one array many times over.
    """
    parts = vertices = corners = 0
    for mesh, times in Counter(uses).items():
        for primitive in entry(document["meshes"], mesh)["primitives"]:
            parts += times
            if (positions := primitive["attributes"].get("POSITION")) is not None:
                vertices += times * entry(document["accessors"], positions)["count"]
            if "indices" in primitive:
                corners += times * entry(document["accessors"], primitive["indices"])["count"]
    check_claim(path, parts, "primitives in the scene", _MAX_PRIMITIVES)
    check_claim(path, vertices, "vertices", MAX_POINTS)
    check_claim(path, corners, "corners of faces", MAX_POINTS)


def _local_transform(node: Json) -> Array:
    if "matrix" in node:
        return np.array(node["matrix"], np.float64).reshape(4, 4).T
    matrix = np.eye(4)
    matrix[:3, :3] = _rotation_matrix(np.array(node.get("rotation", (0, 0, 0, 1)), np.float64))
    matrix[:3, :3] *= np.array(node.get("scale", (1, 1, 1)), np.float64).reshape(3)
    matrix[:3, 3] = np.array(node.get("translation", (0, 0, 0)), np.float64).reshape(3)
    return matrix


def _rotation_matrix(quaternion: Array) -> Array:
    """Convert a quaternion x, y, z, w of any length to a 3 x 3 matrix. Zeros give the identity."""
    x, y, z, w = quaternion
    x, y, z, w = quaternion * np.sqrt(2 / (w * w + x * x + y * y + z * z or 1))
    return np.array(
        [
            [1 - y * y - z * z, x * y - z * w, x * z + y * w],
            [x * y + z * w, 1 - x * x - z * z, y * z - x * w],
            [x * z - y * w, y * z + x * w, 1 - x * x - y * y],
        ]
    )


def _primitives(path: Path, mesh: Json, use: _Use, accessors: Accessors) -> Iterator[Cloud]:
    for primitive in mesh["primitives"]:
        mode, attributes = primitive.get("mode", _TRIANGLES), primitive["attributes"]
        if mode not in (_POINTS, _TRIANGLES, _STRIP, _FAN) or "POSITION" not in attributes:
            passed_over(path, 1, "primitive(s) of lines, or with no positions,")
            continue
        columns = _columns(path, attributes, accessors)
        weights = use.weights or mesh.get("weights", ())
        _morph(path, columns, zip(weights, primitive.get("targets", ()), strict=False), accessors)
        vertices = len(columns["x"])
        corners = np.arange(vertices)
        if "indices" in primitive:
            corners = accessors.read_as_stored(primitive["indices"], "indices").ravel()
            if not is_whole_below(corners, vertices).all():
                raise broken(path, f"expected indices below a mesh's {vertices:,} vertices")
        if mode == _POINTS:
            shown = np.unique(corners)  # several primitives may share one array of positions
            passed_over(path, vertices - len(shown), "point(s) that a primitive's indices omit")
            yield Cloud.of(path, {name: values[shown] for name, values in columns.items()})
        else:
            yield Cloud.of(path, columns, _triangles(path, corners, mode))


def _columns(path: Path, attributes: dict[str, int], accessors: Accessors) -> dict[str, Array]:
    points = accessors.read(attributes["POSITION"], "POSITION")
    if points.shape[1] != 3:
        raise broken(path, f"expected POSITION values of 3 numbers, got {points.shape[1]}")
    columns = dict(zip("xyz", points.T, strict=True))
    for name, index in attributes.items():
        if name == "COLOR_0":
            named = _colours(accessors.read_as_stored(index, name))
        elif name == "NORMAL":
            named = dict(zip(NORMALS, accessors.read(index, name).T, strict=True))
        elif name.startswith("_"):  # a custom attribute, such as _CLASSIFICATION
            plain = name.removeprefix("_").lower()
            field = name if plain in (*columns, *NORMALS) else plain
            named = dict(numbered_columns(field, accessors.read(index, name)))
        else:
            if name != "POSITION":
                passed_over(path, len(points), f"value(s) of the attribute {name}")
            continue
        if any(len(values) != len(points) for values in named.values()):
            raise broken(path, f"expected a {name} for each of a mesh's {len(points):,} vertices")
        columns |= named
    return columns


def _morph(
    path: Path,
    columns: dict[str, Array],
    targets: Iterable[tuple[float, Json]],
    accessors: Accessors,
) -> None:
    """Add each morph target's shifts of the positions and the normals, times its weight."""
    weighted = [(weight, target) for weight, target in targets if weight]
    check_claim(path, len(weighted) * len(columns["x"]), "morphed vertices", MAX_POINTS)
    for weight, target in weighted:
        for attribute, names in (("POSITION", "xyz"), ("NORMAL", NORMALS)):
            if attribute in target and names[0] in columns:
                shifts = accessors.read(target[attribute], attribute)
                if shifts.shape != (len(columns["x"]), 3):
                    raise broken(path, f"expected a morph target's {attribute} for each vertex")
                columns |= {n: columns[n] + weight * shifts[:, i] for i, n in enumerate(names)}


def _colours(values: Array) -> dict[str, Array]:
    """Split colours into channels from 0 to 255, as one file may mix integers and floats."""
    if values.dtype != np.uint8:
        full = 1 if values.dtype.kind == "f" else np.iinfo(values.dtype).max
        values = values.astype(np.float64) * 255 / full
    return dict(zip(("red", "green", "blue", "alpha"), values.T, strict=False))


def _triangles(path: Path, corners: Array, mode: int) -> Array:
    if mode == _TRIANGLES:
        passed_over(path, len(corners) % 3, "corner(s) after the last whole triangle")
        return corners[: len(corners) // 3 * 3].reshape(-1, 3).astype(np.int64)
    cut_up = strip_triangles if mode == _STRIP else fan_triangles
    return cut_up(path, Rows(corners, np.array([len(corners)])))


def _transform_part(part: Cloud, matrix: Array) -> Cloud:
    linear, faces, fields = matrix[:3, :3], part.faces, part.fields
    if faces is not None and np.linalg.det(linear) < 0:
        faces = faces[:, ::-1]  # a mirror image winds the other way
    if "nx" in fields:
        # The inverse's transpose keeps normals perpendicular to a stretched surface.
        normals = np.column_stack([fields[name] for name in NORMALS]) @ np.linalg.pinv(linear)
        lengths = np.linalg.norm(normals, axis=1)
        fields = fields | dict(zip(NORMALS, normals.T / np.where(lengths, lengths, 1), strict=True))
    return Cloud(part.points @ linear.T + matrix[:3, 3], fields, faces)
