"""E57: the scans of a survey, each with the pose that puts it in the file's coordinates."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ..core.samples import Array
from .cloud import Cloud
from .crs import metres_in_crs
from .field_names import NORMALS
from .guards import broken, check_claim, optional
from .joining import joined_scans
from .remarks import passed_over

_POINTS_AT_ONCE = 1 << 18
_METRES = (1.0, 1.0, 1.0)
_CARTESIAN = ("cartesianX", "cartesianY", "cartesianZ")
_SPHERICAL = ("sphericalRange", "sphericalAzimuth", "sphericalElevation")
_FIELD_NAMES = {
    "colorRed": "red",
    "colorGreen": "green",
    "colorBlue": "blue",
    "rowIndex": "row_index",
    "columnIndex": "column_index",
    "returnIndex": "return_index",
    "returnCount": "return_count",
    "timeStamp": "time_stamp",
    "nor:normalX": "nx",
    "nor:normalY": "ny",
    "nor:normalZ": "nz",
}
# A flag, and the fields that have no value where it is set.
_INVALID_FLAGS = {
    "isIntensityInvalid": ("intensity",),
    "isColorInvalid": ("colorRed", "colorGreen", "colorBlue"),
    "isTimeStampInvalid": ("timeStamp",),
}


def read_e57(path: Path) -> Cloud:
    pye57 = optional("pye57", path)
    with path.open("rb") as file:
        if file.read(8) != b"ASTM-E57":
            raise broken(path, "an E57 file starts with ASTM-E57")
    try:
        with pye57.E57(str(path)) as survey:
            scans = [
                _scan(path, pye57, survey.image_file, survey.data3d[index])
                for index in range(survey.scan_count)
            ]
            crs = _crs(survey.root)
            if survey.root.isDefined("images2D"):
                passed_over(path, len(survey.root["images2D"]), "photograph(s)")
    except pye57.libe57.E57Exception as error:
        # After its first line the library goes on about its own source code.
        cause = str(error).strip().partition("\n")[0]
        raise broken(path, f"cannot be read: {cause}") from error
    if not scans:
        raise broken(path, "it holds no scans")
    return replace(joined_scans(scans), metres=_METRES, crs=crs)


def _crs(root: Any) -> str | None:
    """Return the file's CRS if it is in metres, the unit of all E57 coordinates."""
    text = (
        root["coordinateMetadata"].value().strip() if root.isDefined("coordinateMetadata") else ""
    )
    return text if metres_in_crs(text) == _METRES else None


def _scan(path: Path, pye57: Any, image_file: Any, scan: Any) -> Cloud:
    columns = _read_columns(path, pye57.libe57, image_file, scan["points"])
    points, is_valid = _take_points(path, pye57, columns)
    passed_over(path, int((~is_valid).sum()), "point(s) marked as invalid")
    for flag, names in _INVALID_FLAGS.items():
        if flag in columns and (is_missing := columns.pop(flag) != 0).any():
            for name in columns.keys() & set(names):
                columns[name] = np.where(is_missing, np.nan, columns[name])
    fields = {_FIELD_NAMES.get(name, name): values[is_valid] for name, values in columns.items()}
    rotation = _pose_part(scan, "rotation", {"w": 1, "x": 0, "y": 0, "z": 0})
    translation = _pose_part(scan, "translation", {"x": 0, "y": 0, "z": 0})
    if not 0 < np.linalg.norm(rotation) < np.inf:
        raise broken(path, f"a scan's pose has {rotation.tolist()} for a rotation")
    if set(NORMALS) <= fields.keys():
        normals = np.column_stack([fields[name] for name in NORMALS])
        turned = pye57.E57.to_global(normals, rotation, np.zeros(3))
        fields |= dict(zip(NORMALS, turned.T, strict=True))
    world = pye57.E57.to_global(points[is_valid], rotation, translation)
    return Cloud(np.ascontiguousarray(world), fields)


def _read_columns(path: Path, libe57: Any, image_file: Any, points: Any) -> dict[str, Array]:
    """Read all numeric fields of a scan.

    pye57's `read_scan` knows only a few fields, and takes colours for bytes.
    """
    claimed = points.childCount()
    check_claim(path, claimed, "points", 8 * path.stat().st_size)  # a point may be a few bits
    prototype = libe57.StructureNode(points.prototype())
    types = {}
    for name in (prototype.get(index).elementName() for index in range(len(prototype))):
        node = prototype[name]
        if isinstance(node, libe57.IntegerNode):
            types[name] = np.result_type(*map(np.min_scalar_type, (node.minimum(), node.maximum())))
        elif isinstance(node, libe57.FloatNode | libe57.ScaledIntegerNode):
            types[name] = np.dtype(np.float64)
        else:
            passed_over(path, claimed, f"value(s) of the field {name}, which is no number,")
    pieces = {name: [np.zeros(0, kind)] for name, kind in types.items()}
    if claimed and types:
        # A piece at a time, so that memory follows what the file holds and not what it claims.
        arrays = {name: np.empty(min(claimed, _POINTS_AT_ONCE)) for name in types}
        buffers = libe57.VectorSourceDestBuffer()
        for name, array in arrays.items():
            buffers.append(
                libe57.SourceDestBuffer(
                    image_file, name, array, len(array), doConversion=True, doScaling=True
                )
            )
        reader, held = points.reader(buffers), 0
        try:
            while size := reader.read():
                held += size
                for name, array in arrays.items():
                    pieces[name].append(array[:size].astype(types[name]))
        finally:
            reader.close()
        check_claim(path, claimed, "points", held)
    return {name: np.concatenate(pieces.pop(name)) for name in types}


def _take_points(path: Path, pye57: Any, columns: dict[str, Array]) -> tuple[Array, Array]:
    """Pop the coordinates from `columns`; return points in the scanner's frame, and validity."""
    if columns.keys() >= set(_CARTESIAN):
        names, state = _CARTESIAN, "cartesianInvalidState"
    elif columns.keys() >= set(_SPHERICAL):
        names, state = _SPHERICAL, "sphericalInvalidState"
    else:
        got = ", ".join(columns)[:200] or "none"
        raise broken(path, f"expected Cartesian or spherical coordinates in a scan, got {got}")
    points = np.column_stack([columns.pop(name) for name in names]).astype(np.float64, copy=False)
    if names is _SPHERICAL:
        points = pye57.utils.convert_spherical_to_cartesian(points)
    # The state 1 is a direction with no range, and 2 is nothing at all.
    return points, columns.pop(state, np.zeros(len(points))) == 0


def _pose_part(scan: Any, part: str, default: dict[str, float]) -> Array:
    """Read a pose's rotation or translation, looking up each component by name.

    pye57 goes by their order in the file, which the format leaves open.
    """
    if not scan.isDefined(f"pose/{part}"):
        return np.array(list(default.values()), np.float64)
    nodes = (scan["pose"][part][name] for name in default)
    values = [n.scaledValue() if hasattr(n, "scaledValue") else n.value() for n in nodes]
    return np.array(values, np.float64)
