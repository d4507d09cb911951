"""An open file or a laspy object as a file on the disk, which is what the readers take."""

import copy
import io
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ..utils.errors import DataError

# For a file in memory that has no name: how the formats that say what they are begin.
_SIGNATURES = {
    b"LASF": ".las",
    b"ply": ".ply",
    b"ASTM-E57": ".e57",
    b"glTF": ".glb",
    b"\x93NUMPY": ".npy",
    b"\x89PNG": ".png",
    b"\xff\xd8\xff": ".jpg",
}


def is_open_file(value: Any) -> bool:
    return _is_laspys(value) or callable(getattr(value, "read", None))


@contextmanager
def as_file(value: Any) -> Iterator[Path]:
    """Give a path with all of the value's content, wherever its position is."""
    if path := _path_of(value):  # the files beside it count too, such as its CRS
        yield path
        return
    name, content = ("laspy.las", _las_bytes(value)) if _is_laspys(value) else _contents(value)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, name).write_bytes(content)
        yield Path(folder, name)


def _is_laspys(value: Any) -> bool:
    laspy = sys.modules.get("laspy")
    return laspy is not None and isinstance(value, laspy.LasData | laspy.LasReader)


def _path_of(file: Any) -> Path | None:
    """The path of a file that `open` gave for reading."""
    raw = getattr(getattr(file, "buffer", file), "raw", file)
    is_named = isinstance(raw, io.FileIO) and isinstance(raw.name, str | os.PathLike)
    if not is_named or raw.closed or raw.writable() or not os.path.isfile(raw.name):
        return None
    is_same = os.path.samestat(os.fstat(raw.fileno()), os.stat(raw.name))
    return Path(raw.name) if is_same else None


def _contents(file: Any) -> tuple[str, bytes]:
    if getattr(file, "seekable", bool)():
        file.seek(0)
    content = file.read()
    content = content.encode("utf-8-sig") if isinstance(content, str) else content
    name = Path(Path(str(getattr(file, "name", ""))).name)
    name = name.with_suffix("") if name.suffix in (".gz", ".bz2", ".xz") else name  # read unpacked
    suffix = name.suffix or next(
        (s for start, s in _SIGNATURES.items() if content.startswith(start)), ""
    )
    if not suffix:
        raise DataError(
            "the open file has no name that tells its format; give it one, as in "
            'file.name = "points.csv"'
        )
    return f"{name.stem or 'file'}{suffix}", content


def _las_bytes(las: Any) -> bytes:
    laspy = sys.modules["laspy"]
    if isinstance(las, laspy.LasReader):
        if las.points_read:
            las.seek(0)
        las = las.read()
    header, file = copy.deepcopy(las.header), io.BytesIO()
    for records in filter(None, (header.vlrs, header.evlrs)):
        records[:] = [record for record in records if record.user_id != "copc"]  # laspy writes none
    laspy.LasData(header, las.points).write(file, do_compress=False)
    return file.getvalue()
