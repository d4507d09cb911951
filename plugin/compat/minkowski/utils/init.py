"""Initial weights."""

from typing import Any

from torch import Tensor, nn


def kaiming_normal_(
    tensor: Tensor, a: float = 0, mode: Any = "fan_in", nonlinearity: Any = "leaky_relu"
) -> Tensor:
    """`torch.nn.init.kaiming_normal_` for a convolution's `kernel`, which is returned.

    Args:
        tensor: `[taps, in, out]`. As in MinkowskiEngine, a matrix counts as `[out, in]`.
        a, mode, nonlinearity: as in torch.
    """
    # Torch finds the fans from its own layout. Only the shape is borrowed, so that a seed gives
    # the same weights as in MinkowskiEngine.
    in_torch_layout = tensor.permute(2, 1, 0) if tensor.dim() == 3 else tensor
    drawn = nn.init.kaiming_normal_(tensor.new_empty(in_torch_layout.shape), a, mode, nonlinearity)
    tensor.detach().copy_(drawn.view(tensor.shape))
    return tensor
