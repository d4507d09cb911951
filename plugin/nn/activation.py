"""Activations. A site stays active even when all its features become zero."""

from typing import Any

from torch import nn

from .layer import Layer, map_features


class Activation(Layer):
    """Makes a torch activation take sparse tensors too.

    List it before torch's class among the bases: `super().forward` is then torch's.
    """

    def forward(self, x: Any) -> Any:
        """Apply the activation to every feature of `x`."""
        return map_features(x, super().forward)


class ReLU(Activation, nn.ReLU):
    """Compute `max(x, 0)` of every feature.

    In a `Sequential`, after a batch norm, a convolution or a sum, it runs in that layer's pass.

    Args:
        inplace: whether to overwrite the input's features.

    Shape:
        Sparse or dense, of any shape. The output has the input's shape and sites.

    >>> import sparselight as sl
    >>> x = sl.SparseTensor.from_dense(torch.tensor([[[1.0, 3.0, 0.0, -2.0]]]))
    >>> sl.nn.ReLU()(x).features.flatten()  # the last site stays active
    tensor([1., 3., 0.])
    """

    _role = "activation"


class LeakyReLU(Activation, nn.LeakyReLU):
    """Keep positive features, and multiply negative ones by `negative_slope`.

    In a `Sequential`, directly after a `BatchNorm`, it runs in the norm's pass. Without gradients
    it also does so after a convolution or a sum.

    Args:
        negative_slope: the factor below zero.
        inplace: whether to overwrite the input's features.

    Shape:
        Sparse or dense, of any shape. The output has the input's shape and sites.

    >>> import sparselight as sl
    >>> sl.nn.LeakyReLU(0.5)(torch.tensor([[-2.0, 3.0]]))
    tensor([[-1.,  3.]])
    """

    _role = "activation"


class ELU(Activation, nn.ELU):
    """Keep positive features, and map the others to `alpha * (exp(x) - 1)`.

    Args:
        alpha: the output tends to `-alpha` for very negative inputs.
        inplace: whether to overwrite the input's features.

    Shape:
        Sparse or dense, of any shape. The output has the input's shape and sites.

    >>> import sparselight as sl
    >>> sl.nn.ELU()(torch.tensor([[-1.0, 2.0]]))
    tensor([[-0.6321,  2.0000]])
    """


class SELU(Activation, nn.SELU):
    """Compute the self-normalising ELU: about `1.0507 * elu(x, alpha=1.6733)`.

    Args:
        inplace: whether to overwrite the input's features.

    Shape:
        Sparse or dense, of any shape. The output has the input's shape and sites.
    """


class GELU(Activation, nn.GELU):
    """Multiply every feature by the standard normal distribution function at its value.

    Args:
        approximate: `"none"` for the exact function, or `"tanh"` for its approximation.

    Shape:
        Sparse or dense, of any shape. The output has the input's shape and sites.
    """


class SiLU(Activation, nn.SiLU):
    """Compute `x * sigmoid(x)` of every feature.

    Args:
        inplace: whether to overwrite the input's features.

    Shape:
        Sparse or dense, of any shape. The output has the input's shape and sites.
    """


class Tanh(Activation, nn.Tanh):
    """Compute the hyperbolic tangent of every feature.

    Shape:
        Sparse or dense, of any shape. The output has the input's shape and sites.
    """


class Sigmoid(Activation, nn.Sigmoid):
    """Compute `1 / (1 + exp(-x))` of every feature. Inactive sites stay zero.

    Shape:
        Sparse or dense, of any shape. The output has the input's shape and sites.

    >>> import sparselight as sl
    >>> x = sl.SparseTensor.from_dense(torch.tensor([[[1.0, 0.0]]]))
    >>> sl.nn.Sigmoid()(x).to_dense()
    tensor([[[0.7311, 0.0000]]])
    """
