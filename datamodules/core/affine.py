"""A linear map and a shift for each sample of a batch."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

_MANY_ROWS = 5000  # in a sample; from here on a loop over the samples is the faster way


class Affine(NamedTuple):
    """Moves rows of coordinates, each as its sample is moved.

    Attributes:
        matrices: `[samples, D, D]`.
        shifts: `[samples, D]`, added after the product.
        sample: `[rows]`, each row's sample, in rising order.

    >>> doubling = Affine(2 * np.eye(1)[None], np.array([[10.0]]), np.array([0]))
    >>> doubling.positions(np.array([[3.0]])), doubling.vectors(np.array([[3.0]]))
    (array([[16.]]), array([[6.]]))
    """

    matrices: NDArray[Any]
    shifts: NDArray[Any]
    sample: NDArray[Any]

    @property
    def dim(self) -> int:
        """The number of axes."""
        return int(self.matrices.shape[1])

    def positions(self, positions: NDArray[Any]) -> NDArray[Any]:
        """Multiply and shift.

        Args:
            positions: `[rows, D]`.
        """
        products = self.vectors(positions)
        return products + self.shifts.take(self.sample, axis=0) if self.shifts.any() else products

    def vectors(self, vectors: NDArray[Any]) -> NDArray[Any]:
        """Multiply only, as suits the difference between two positions.

        Args:
            vectors: `[rows, D]`.
        """
        products, count = np.empty(vectors.shape), len(self.matrices)
        if (self.matrices == np.eye(self.dim)).all():
            products[...] = vectors
        elif len(self.sample) < _MANY_ROWS * count:
            np.einsum("pij,pj->pi", self.matrices.take(self.sample, axis=0), vectors, out=products)
        else:
            # No BLAS: its rounding may depend on the threads, of which a loader's worker has one.
            edges = np.searchsorted(self.sample, np.arange(1, count))
            parts = zip(np.split(vectors, edges), np.split(products, edges), strict=True)
            for matrix, (part, result) in zip(self.matrices, parts, strict=True):
                result.T[...] = np.einsum("ij,jp->ip", matrix, np.ascontiguousarray(part.T))
        return products
