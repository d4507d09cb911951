"""Letting `update_bn` and Lightning's weight averaging reach SparseConvNet's batch norms."""

import torch
from torch.nn.modules.batchnorm import _BatchNorm


class Averaging(_BatchNorm):
    """The child of a batch norm of `scn`, which those tools take for a norm of torch's.

    They reset its count, and set its momentum to None while they want the plain mean over batches.
    The parent cannot be such a norm itself: its momentum has the opposite sense, and conversion to
    `SyncBatchNorm` would replace it. This one has no channels, and nothing in a state.
    """

    def __init__(self) -> None:
        super().__init__(0, affine=False, track_running_stats=False)
        for name in ("weight", "bias", "running_mean", "running_var", "num_batches_tracked"):
            delattr(self, name)
            vars(self)[name] = torch.zeros(0, device="cpu")
        self.reset_running_stats()

    def reset_running_stats(self) -> None:
        vars(self)["num_batches_tracked"] = torch.tensor(0, device="cpu")

    def share_of_batch(self) -> float | None:
        """Count a batch, and give its share in the running statistics; None unless averaging."""
        if self.momentum is not None:
            return None
        return 1 / int(vars(self)["num_batches_tracked"].add_(1))
