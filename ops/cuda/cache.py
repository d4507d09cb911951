"""Compiled kernels on disk. An entry that cannot be read or written only costs a compilation."""

import hashlib
import os
import uuid
from contextlib import suppress
from pathlib import Path

_CHECKSUM_BYTES = hashlib.sha256().digest_size
_NO_CACHE = (OSError, RuntimeError)  # the second if there is no home folder


def folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "sparselight"


def read(key: str) -> bytes | None:
    with suppress(*_NO_CACHE):
        entry = _path(key).read_bytes()
        checksum, image = entry[:_CHECKSUM_BYTES], entry[_CHECKSUM_BYTES:]
        if hashlib.sha256(image).digest() == checksum:
            return image
    return None


def write(key: str, image: bytes) -> None:
    with suppress(*_NO_CACHE):
        path = _path(key)
        path.parent.mkdir(parents=True, exist_ok=True)
        # Other processes see the whole entry or none of it.
        draft = path.with_suffix(f".{uuid.uuid4().hex}")
        try:
            draft.write_bytes(hashlib.sha256(image).digest() + image)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


def _path(key: str) -> Path:
    return folder() / f"{hashlib.sha256(key.encode()).hexdigest()}.kernel"
