"""An optimizer that gets further than AdamW in a short run of a convolutional network."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor

# The polynomial whose repeats take every singular value to about 1 (Jordan and others, 2024).
_POLYNOMIAL, _REPEATS = (3.4445, -4.7750, 2.0315), 5
_ADAM_SIZE = 0.2  # the usual root mean square of AdamW's steps, at a rate of 1


class KernelMuon(torch.optim.AdamW):
    """Muon for the kernels of convolutions, and AdamW for all other parameters.

    Muon steps along the momentum after making it orthogonal, so that rare directions learn as fast
    as common ones. Its steps are scaled to AdamW's, so one rate serves both. Torch's own Muon takes
    only matrices, and needs a second optimizer beside it.

    Args:
        params: the parameters, or groups of them.
        lr: the learning rate.
        weight_decay: as for AdamW.
        momentum: of the kernels.
        betas: of the other parameters.
    """

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 0.01,
        weight_decay: float = 0.05,
        momentum: float = 0.92,
        betas: tuple[float, float] = (0.9, 0.99),
    ) -> None:
        if not 0 <= momentum < 1:
            raise ValueError(f"momentum must be from 0 to below 1, got {momentum}")
        super().__init__(params, lr, betas, weight_decay=weight_decay)
        self.momentum = momentum

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        gradients = {}
        for group in self.param_groups:
            for kernel in group["params"]:
                if kernel.dim() > 2 and kernel.grad is not None:
                    self._step_kernel(kernel, kernel.grad, group)
                    gradients[kernel], kernel.grad = kernel.grad, None  # so AdamW passes over it
        super().step()
        for kernel, gradient in gradients.items():
            kernel.grad = gradient
        return loss

    @torch.no_grad()
    def _step_kernel(self, kernel: Tensor, gradient: Tensor, group: dict[str, Any]) -> None:
        state = self.state[kernel]
        if not state:  # AdamW expects a `step` in each state that it loads
            state.update(step=torch.zeros(()), exp_avg=torch.zeros_like(kernel))
        average = state["exp_avg"].lerp_(gradient, 1 - self.momentum)
        update = _orthogonalised(gradient.lerp(average, self.momentum).flatten(1).float())
        size = group["lr"] * _ADAM_SIZE * max(update.shape) ** 0.5
        kernel.mul_(1 - group["lr"] * group["weight_decay"])
        kernel.sub_(update.view(kernel.shape), alpha=size)


def _orthogonalised(matrix: Tensor) -> Tensor:
    """Run the Newton-Schulz iteration on the small Gram matrix, and apply its product once."""
    if len(matrix) > matrix.shape[1]:
        return _orthogonalised(matrix.T).T.contiguous()
    matrix = matrix / matrix.norm().clamp(min=1e-12)
    gram, identity = matrix @ matrix.T, torch.eye(len(matrix), device=matrix.device)
    product, (a, b, c) = identity, _POLYNOMIAL
    for _ in range(_REPEATS):
        factor = a * identity + b * gram + c * gram @ gram
        product, gram = factor @ product, factor @ gram @ factor
    return product @ matrix
