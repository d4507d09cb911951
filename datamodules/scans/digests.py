"""What dividing scans into splits needs of each one. It is found once, when a file is parsed."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ..core.samples import Array
from ..sources.cache import Record
from ..splits.digests import digest_of_scan, with_texts_digested
from .scan import Scan


def digests_and_codes(
    records: Sequence[Record], facts: Mapping[str, Any], features: Sequence[str]
) -> dict[str, Any]:
    """Give each scan's digest, and the codes of the labels that occur in it."""
    digests, codes = [], []
    for record in records:
        as_stored = Scan.as_stored(record, facts, features)
        extent = float(np.ptp(as_stored.bounds, axis=0).max()) if len(as_stored) else 0
        found: set[int] = set()
        digests.append(digest_of_scan(_pieces(as_stored, found), extent))
        codes.append(sorted(found))
    return {"digests": digests, "codes": codes}


def _pieces(scan: Scan, codes: set[int]) -> Iterator[tuple[Array, Array]]:
    """Give a scan's positions and features, and meanwhile add its labels' codes to `codes`."""
    for rows in scan.pieces():
        codes.update(np.flatnonzero(np.bincount(rows["code"])).tolist())
        features = with_texts_digested(scan.measured(rows), scan.names, scan.facts["texts"])
        yield scan.positions(rows), features
