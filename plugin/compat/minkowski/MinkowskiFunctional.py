"""Torch's functions on the features of a `SparseTensor` or a `TensorField`.

Each takes the tensor, and then the arguments of its namesake in `torch.nn.functional`.
"""

from collections.abc import Callable
from typing import Any

from torch.nn import functional

from .rows import Rows, map_features

# These give a tensor on the same sites, and the losses a torch tensor.
_ON_ROWS = """
    alpha_dropout batch_norm celu dropout elu gelu glu gumbel_softmax hardshrink hardsigmoid
    hardswish hardtanh leaky_relu linear log_softmax logsigmoid normalize prelu relu relu6 rrelu
    selu sigmoid silu softmax softmin softplus softshrink softsign tanh tanhshrink threshold
"""
_LOSSES = """
    binary_cross_entropy binary_cross_entropy_with_logits cross_entropy hinge_embedding_loss
    kl_div l1_loss mse_loss multi_margin_loss multilabel_margin_loss multilabel_soft_margin_loss
    nll_loss poisson_nll_loss smooth_l1_loss soft_margin_loss
"""


def _on_features(name: str, keeps_rows: bool) -> Callable[..., Any]:
    function = getattr(functional, name)

    def apply(input: Rows, *args: Any, **kwargs: Any) -> Any:
        if keeps_rows:
            return map_features(input, lambda features: function(features, *args, **kwargs))
        return function(input.F, *args, **kwargs)

    apply.__name__ = apply.__qualname__ = name
    apply.__doc__ = f"`torch.nn.functional.{name}` on the features of `input`."
    return apply


_FUNCTIONS = {name: _on_features(name, True) for name in _ON_ROWS.split()}
_FUNCTIONS |= {name: _on_features(name, False) for name in _LOSSES.split()}
globals().update(_FUNCTIONS)
__all__ = sorted(_FUNCTIONS)
