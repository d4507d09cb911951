"""Short digests, by which a model knows a sample without holding it or its path.

Model files store them, so a change to how one is made needs a new kind of digest beside it.
"""

import base64
import hashlib
import math
import zlib
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from ..core.samples import Array

DIGEST_LETTERS = 8  # 48 bits: a million samples against a million others meet once in 280 times

_MIXER = np.uint64(0x9E3779B97F4A7C15)


def digest_of_bytes(data: bytes) -> str:
    digest = hashlib.blake2b(data, digest_size=DIGEST_LETTERS * 6 // 8).digest()
    return base64.urlsafe_b64encode(digest).decode()


def digest_of_text(text: str) -> str:
    return digest_of_bytes(text.encode(errors="replace"))


def digest_of_sample(arrays: Mapping[str, Array]) -> str:
    """Digest a parsed sample without its labels and targets, which may be corrected later."""
    inputs = sorted(key for key in arrays if key != "labels" and not key.startswith("target:"))
    parts = (np.asarray(arrays[key]) for key in inputs)
    return digest_of_bytes(b"".join(repr(part.shape).encode() + part.tobytes() for part in parts))


def digest_of_scan(pieces: Iterable[tuple[Array, Array]], extent: float) -> str:
    """Digest a scan's points, in whatever order, format or pieces they come.

    Args:
        pieces: `[n, D]` positions and `[n, C]` features each.
        extent: the scan's longest side. Positions are rounded to about a millionth of it.
    """
    step = 10.0 ** (math.floor(math.log10(extent) + 0.3) - 6) if 0 < extent < math.inf else 1.0
    total = count = 0
    for points, features in pieces:
        hashes = np.zeros(len(points), np.uint64)
        for column in (*np.rint(points / step).T, *np.nan_to_num(features).T):
            hashes ^= (column.astype(np.float64) + 0.0).view(np.uint64)  # -0.0 becomes 0.0
            for shift in (32, 29):
                hashes ^= hashes >> np.uint64(shift)
                hashes *= _MIXER
        hashes ^= hashes >> np.uint64(32)
        total, count = total + int(hashes.sum()), count + len(points)
    return digest_of_text(f"{count} {total % 2**64}")


def with_texts_digested(
    features: Array, names: Sequence[str], texts: Mapping[str, Sequence[str]]
) -> Array:
    """Put a number for each text in place of its code, which only holds within one file."""
    features = features.astype(np.float64)
    for name, listed in texts.items():
        column = features[:, list(names).index(name)]
        numbers = np.array([zlib.crc32(text.encode(errors="replace")) for text in listed])
        column[:] = numbers[column.astype(np.int64)]
    return features
