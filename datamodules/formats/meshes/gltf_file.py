"""The JSON and the buffers of a glTF or GLB file. Nothing is ever fetched."""

import base64
import json
import struct
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import unquote, urlsplit

from ..guards import broken, check_size, reading
from ..text import decode

Json = dict[str, Any]


def read_document(path: Path) -> tuple[Json, bytes | None]:
    """Read a file's JSON, and the buffer that follows it in a GLB file."""
    check_size(path, path.stat().st_size)
    data, own = path.read_bytes(), None
    if data.startswith(b"glTF"):
        chunks = _chunks(path, data)
        data, own = chunks.get(b"JSON", b"").rstrip(b"\0"), chunks.get(b"BIN\0")
    elif path.suffix.lower() == ".glb" and not data.lstrip().startswith(b"{"):
        raise broken(path, "a GLB file starts with glTF")
    try:
        document = json.loads(decode(path, data).lstrip("\ufeff"), parse_float=_parse_number)
    except json.JSONDecodeError as error:
        raise broken(path, f"expected JSON: {error.msg}", error.lineno) from None
    asset = document.get("asset") if isinstance(document, dict) else None
    if not isinstance(asset, dict) or not str(asset.get("version")).startswith("2"):
        raise broken(path, "expected glTF 2, with its version under asset")
    return document, own


def read_buffer(path: Path, buffer: Json, own: bytes | None) -> bytes:
    """Read one of the document's buffers. `own` is the one within a GLB file."""
    uri = buffer.get("uri")
    if uri is None:
        if own is None:
            raise broken(path, "a buffer has no uri, and the file holds none itself")
        return own
    if uri.startswith("data:"):
        return base64.b64decode(unquote(uri.partition("base64,")[2]))
    file = _local_file(path, uri)
    if not file.is_file():
        raise broken(path, f"its buffer {file} is missing")
    check_size(file, file.stat().st_size)
    return file.read_bytes()


def buffer_files(path: Path) -> list[Path]:
    """List the other files that hold the geometry of a glTF file, such as `scene.bin`."""
    with reading(path):
        uris = [buffer.get("uri") for buffer in read_document(path)[0].get("buffers", [])]
        return [_local_file(path, uri) for uri in uris if uri and not uri.startswith("data:")]


def entry(entries: list[Any], index: int) -> Any:
    """Return `entries[index]`, refusing a negative index, which is a fault of the file."""
    if not 0 <= index < len(entries):
        raise IndexError(f"number {index} of {len(entries)}")
    return entries[index]


def _parse_number(text: str) -> float:
    """Parse a JSON float, as an int if it is whole: glTF allows 3.0 for an index or a count."""
    value = float(text)
    return int(value) if value.is_integer() and abs(value) < 2**53 else value


def _local_file(path: Path, uri: str) -> Path:
    name = PurePosixPath(unquote(uri).replace("\\", "/"))
    if urlsplit(uri).scheme or name.is_absolute() or ".." in name.parts:
        cause = f"its buffer {uri[:80]!r} is not a file within its folder; copy the buffer there"
        raise broken(path, f"{cause} and change the uri")
    return path.parent / name


def _chunks(path: Path, data: bytes) -> dict[bytes, bytes]:
    if len(data) < 20:
        raise broken(path, "the file ends within the GLB header")
    version, length = struct.unpack_from("<II", data, 4)
    if version != 2:
        raise broken(path, f"expected glTF 2, got version {version}")
    chunks: dict[bytes, bytes] = {}
    offset = 12
    while offset + 8 <= min(length, len(data)):
        size, kind = struct.unpack_from("<I4s", data, offset)
        offset += 8
        if size > len(data) - offset:
            cause = f"a chunk claims {size:,} bytes, but the file has room for"
            raise broken(path, f"{cause} {len(data) - offset:,}")
        chunks.setdefault(kind, data[offset : offset + size])
        offset += size
    return chunks
