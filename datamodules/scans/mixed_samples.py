"""The samples of a mix: one split of several sets of scans."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch.utils.data import ConcatDataset

from ..core.samples import Sample
from .sampler import ScanSamples, draw


@dataclass
class MixedScans(Sequence[Sample]):
    """The same split of several sets of scans: each sample once, or a number of random ones.

    Attributes:
        counts: how many random samples each part gives.
    """

    parts: Sequence[ScanSamples]
    counts: Sequence[int] | None = None

    @staticmethod
    def drawn(parts: Sequence[ScanSamples], weights: Sequence[float], total: int) -> "MixedScans":
        """Share about `total` samples among the parts. Each with a weight gets at least one."""
        shares = np.array(weights, float) * [len(part) > 0 for part in parts]
        counts = np.maximum(np.rint(shares / (shares.sum() or 1) * total), shares > 0)
        return MixedScans(parts, counts.astype(int).tolist())

    def __len__(self) -> int:
        return sum(self.counts or map(len, self.parts))

    def __getitem__(self, index: Any) -> Any:
        ends = np.cumsum(self.counts or list(map(len, self.parts)))
        index = range(len(self))[index]
        place = int(ends.searchsorted(index, "right"))
        part = self.parts[place]
        if self.counts is None:
            return part[index - int(ends[place])]
        return part[draw(part.chances if part.balance else np.ones(len(part)))]


def scans_in(samples: Any) -> list[ScanSamples] | None:
    """List the sets of scans that some splits are made of. None for other samples."""
    if isinstance(samples, ScanSamples):
        return [samples]
    if isinstance(samples, MixedScans):
        return list(samples.parts)
    if not isinstance(samples, ConcatDataset):
        return None
    listed = [scans_in(part) for part in samples.datasets]
    return None if None in listed else [scans for part in listed for scans in part or ()]
