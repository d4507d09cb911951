"""The CRS of a cloud whose format has no place for one: in PLY's comments, or in a file beside."""

import os
import re
from dataclasses import replace
from pathlib import Path

from sparselight.utils.files import check_output, write_bytes

from .cloud import Cloud
from .crs import as_wkt, metres_in_crs, stated_crs

_COMMENT = re.compile(rb"[\r\n]comment[ \t]+crs:?[ \t]([^\r\n]*)")
_START = re.compile(r"\w+\s*[\[(]|\w+:\d")  # how WKT or a code such as EPSG:2154 begins
_COMMENT_PIECE = re.compile(r".{1,200}(?:,|$)|.{1,200}")  # PLY readers limit a line's length
_MAX_CRS_BYTES = 2**20


def with_crs(cloud: Cloud, text: str) -> Cloud:
    """Give a cloud a CRS. The cloud keeps its units if the CRS states none."""
    return replace(cloud, crs=text, metres=metres_in_crs(text) or cloud.metres) if text else cloud


def crs_comments(cloud: Cloud) -> list[str]:
    """Split a cloud's CRS, as WKT, into comment lines for a PLY header."""
    crs = stated_crs(cloud)
    return [f"comment crs {piece}" for piece in _COMMENT_PIECE.findall(as_wkt(crs or ""))]


def crs_in_comments(path: Path) -> str:
    """Read the CRS that `crs_comments` put in a PLY header, or return an empty string."""
    with path.open("rb") as file:
        header = file.read(_MAX_CRS_BYTES).partition(b"end_header")[0]
    text = b"".join(_COMMENT.findall(header)).decode(errors="replace").strip()
    return text if _START.match(text) else ""


def prj_file(path: Path) -> Path:
    """Return the path of a file's CRS: `a.csv.prj` for `a.csv`.

    A plain `a.prj` may belong to another file, such as `a.shp`.
    """
    return path.with_name(f"{path.name}.prj")


def crs_beside(path: Path) -> str:
    """Read the CRS in a file's `prj_file`, or return an empty string if there is none."""
    if not os.path.isfile(prj_file(path)):
        return ""
    with prj_file(path).open("rb") as file:
        return file.read(_MAX_CRS_BYTES).decode("utf-8-sig", errors="replace").strip()


def write_crs_beside(path: Path, cloud: Cloud, overwrite: bool) -> None:
    """Write a cloud's CRS to the output's `prj_file`, or delete a stale one if it has none."""
    wkt = as_wkt(stated_crs(cloud) or "")
    if wkt == crs_beside(path):
        return
    if wkt:
        write_bytes(prj_file(path), wkt.encode(errors="replace"), overwrite=overwrite)
    else:
        check_output(prj_file(path), overwrite)
        prj_file(path).unlink()
