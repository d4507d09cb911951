"""Any point or mesh file, by its extension."""

import os
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from sparselight.utils.files import check_output, writing
from sparselight.utils.registry import F, Registry
from sparselight.utils.signatures import accepted

from ..core.errors import DataError
from ..core.samples import Array
from .arrays import ARRAY_SUFFIXES, read_array_cloud
from .cloud import Cloud, Legends, check_numeric, merged_fields
from .converting import how_to_convert
from .crs import differ_in_more_than_units
from .crs_files import crs_beside, prj_file, with_crs, write_crs_beside
from .e57 import read_e57
from .guards import broken, reading
from .joining import joined
from .las.reading import read_las
from .las.writing import LAS_SUFFIXES, check_las_cloud, check_las_target, write_las
from .meshes.binvox import read_binvox
from .meshes.gltf import read_gltf
from .meshes.gltf_file import buffer_files
from .meshes.obj import read_obj
from .meshes.off import read_off
from .meshes.ply import read_ply, write_ply
from .meshes.stl import read_stl
from .path_templates import Members, PointFile, layouts_for, members_of
from .pcd import read_pcd
from .ptx import read_ptx
from .raw_floats import read_raw_floats
from .remarks import collecting
from .side_files import kitti_label_count, read_side_file
from .tables.point_tables import read_point_table, write_point_table
from .text import reading_text_as

READERS = Registry("format", "sparselight.formats")
WRITERS: dict[str, Callable[..., None]] = {}


def register_format(*suffixes: str, write: Callable[..., None] | None = None) -> Callable[[F], F]:
    """Make a function `(path) -> Cloud` the reader of point files, for shapes and for scans.

    It also gets `columns` from the config, if its signature has that.

    Args:
        suffixes: the files' extensions, such as `.xyzq`.
        write: a function `(binary_file, cloud)`, with which `predict` can write the format.
    """

    def register(read: F) -> F:
        for suffix in suffixes:
            name = suffix.lower().removeprefix(".")
            READERS.register(name)(read)
            if write is not None:
                WRITERS[f".{name}"] = write
        return read

    if not suffixes or not all(isinstance(suffix, str) for suffix in suffixes):
        raise ValueError('expected extensions, as in @register_format(".xyzq")')
    return register


register_format(*LAS_SUFFIXES, write=write_las)(read_las)
register_format(".ply", write=write_ply)(read_ply)
register_format(".pcd")(read_pcd)
register_format(".off")(read_off)
register_format(".obj")(read_obj)
register_format(".stl")(read_stl)
register_format(".gltf", ".glb")(read_gltf)
register_format(".binvox")(read_binvox)
register_format(".e57")(read_e57)
register_format(".ptx")(read_ptx)
register_format(".csv", write=write_point_table)(read_point_table)
register_format(".xyz", ".pts", ".tsv", ".txt", ".asc")(read_point_table)
register_format(*ARRAY_SUFFIXES)(read_array_cloud)
register_format(".bin")(read_raw_floats)


def readable_suffixes() -> list[str]:
    return [f".{name}" for name in READERS.names()]


def has_our_reader(path: Path) -> bool:
    read = READERS.entries.get(path.suffix.lower().removeprefix("."))
    return getattr(read, "__module__", "").startswith("sparselight.")


def files_named_in(path: Path) -> list[Path]:
    """List the other files that reading `path` opens, such as the buffers of glTF."""
    if path.suffix.lower() == ".gltf":
        with suppress(DataError), collecting():  # reading the file will say what is wrong
            return [file for file in buffer_files(path) if file.is_file()]
    return [prj_file(path)] if _has_crs_beside(path) and os.path.isfile(prj_file(path)) else []


def _has_crs_beside(path: Path) -> bool:
    """Whether the format keeps its CRS in a `.prj` file, having no place for one itself."""
    return bool(path.name) and path.suffix.lower() not in (*LAS_SUFFIXES, ".ply")


def read_cloud(
    path: str | Path,
    columns: Sequence[str] | None = None,
    *,
    text_fields: Collection[str] = (),
    target_fields: Collection[str] = (),
    layout: Mapping[str, Any] | bool | None = None,
    text_encoding: str | None = None,
) -> Cloud:
    """The points, per-point fields and triangles of a file in any registered format.

    Args:
        path: the file, whose extension chooses the reader, or a folder that is one cloud.
        columns: the names of the columns of a table or an array that has none.
        text_fields: columns of a table that stay text even if they look like numbers.
        target_fields: columns of a table in which an empty cell, or one such as NA, is NaN.
        layout: templates for the cloud's files, as `data.layout` takes them. By default the usual
            layouts are recognised; with False a file stands alone.
        text_encoding: that of a text file without a byte-order mark, such as `cp1250`.
            By default UTF-8.
    """
    path = Path(path)
    members = members_of(path, layouts_for(layout))
    with reading_text_as(text_encoding):
        return read_members(
            path, members, columns=columns, text_fields=text_fields, target_fields=target_fields
        )


def read_members(path: Path, members: Members, **options: Any) -> Cloud:
    """Read one cloud from its files, passing each reader the `options` that it accepts."""
    if not members.points:
        raise broken(path, "this folder is not one cloud; data.layout says which files make one up")
    options["labelled_points"] = kitti_label_count(members.fields.values())
    parts = [_read_file(file, options) for file in members.points]
    if len({part.points.shape[1] for part in parts}) > 1:
        raise broken(path, "some of its files have x, y and z, and others only x and y")
    stated = list(dict.fromkeys(part.crs for part in parts if part.crs))
    if any(differ_in_more_than_units(stated[0], other) for other in stated[1:]):
        raise broken(path, "its files are in different CRSs; reproject them to one")
    cloud = joined(parts)
    added = {}
    if len(parts) > 1:
        added["part"] = np.arange(len(parts), dtype=np.int32).repeat([len(p.points) for p in parts])
    for name, file in members.fields.items():
        added |= read_side_file(file, name, len(cloud.points))
    return replace(cloud, fields=merged_fields(cloud.fields, added))


def _read_file(file: PointFile, options: Mapping[str, Any]) -> Cloud:
    path = file.path
    read = READERS.find(path.suffix.lower().removeprefix("."))
    if read is None:
        expected = f"expected one of the extensions {' '.join(readable_suffixes())}"
        raise broken(path, f"{expected}; {how_to_convert(path.suffix)}")
    with reading(path):
        cloud = read(path, **accepted(read, **options))
    if not isinstance(cloud, Cloud):
        raise broken(path, f"its reader must give a Cloud, got {type(cloud).__name__}")
    if cloud.crs is None and _has_crs_beside(path):
        with reading(prj_file(path)):
            cloud = with_crs(cloud, crs_beside(path))
    named = {name: np.full(len(cloud.points), text) for name, text in file.named.items()}
    return replace(cloud, fields=merged_fields(cloud.fields, named))


def write_with_fields(
    path: Path,
    source: Path,
    cloud: Cloud,
    added: Mapping[str, Array],
    legends: Legends | None = None,
    overwrite: bool = False,
) -> None:
    """Write a cloud with every point and field that it had in `source`, and with more fields."""
    write = WRITERS[path.suffix.lower()]
    whole = replace(cloud, fields=merged_fields(cloud.fields, added))
    offered = {"source_fields": cloud.fields, "added": added, "legends": legends}
    options = accepted(write, path=path, source=source, **offered)
    check_output(path, overwrite)
    with writing(path, overwrite=overwrite) as file:
        write(file, whole, **options)
        if _has_crs_beside(path):
            write_crs_beside(path, cloud, overwrite)


def check_target(path: Path, source: Path, added: Collection[str], legends: Legends) -> None:
    """Refuse what `write_with_fields` would, as far as the source's header shows it."""
    if path.suffix.lower() in LAS_SUFFIXES:
        check_las_target(path, source, added, legends)


def check_cloud(path: Path, source: Path, cloud: Cloud, added: Collection[str]) -> None:
    """Refuse what `write_with_fields` would, before the `added` fields have been computed."""
    if path.suffix.lower() in LAS_SUFFIXES:
        check_las_cloud(path, source, cloud, added)
    elif path.suffix.lower() == ".ply":
        check_numeric(path, cloud)
