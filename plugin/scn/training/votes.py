"""Summing each sample's logits over passes that may come in any order."""

import torch
from torch import Tensor

__all__ = ["Votes"]


class Votes:
    """One epoch's votes. After `end_pass`, `logits` and `targets` have a row for each sample."""

    def __init__(self) -> None:
        self.passes = 0
        self.logits = self.targets = self._samples = torch.empty(0)
        self._batches: list[tuple[Tensor, Tensor, Tensor]] = []

    def add(self, samples: Tensor, logits: Tensor, targets: Tensor) -> None:
        """Keep a batch of the current pass; `samples` has the number of each row's sample."""
        if samples.shape != targets.shape:
            raise ValueError(f"expected an idx for each of {len(targets)} samples, got {samples}")
        self._batches.append((samples.to(logits.device), logits, targets))

    def end_pass(self) -> None:
        samples, logits, targets = map(torch.cat, zip(*self._batches, strict=True))
        samples, order = samples.sort()
        if self.passes == 0:
            self._samples, self.targets = samples.unique(), targets[order]
            self.logits = torch.zeros_like(logits)
        if not torch.equal(samples, self._samples):
            raise ValueError("for voting, every pass must have the same idx values, each once")
        self.logits += logits[order]
        self.passes += 1
        self._batches = []
