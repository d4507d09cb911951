"""The part of `cumm.tensorview` that carries arrays to spconv's voxel generator and back."""

from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from .enums import Activation
from .missing import refusing_other_names

__all__ = ["Tensor", "from_numpy", "gemm"]
__getattr__ = refusing_other_names(__name__, __all__)

gemm = SimpleNamespace(Activation=Activation)


class Tensor(torch.Tensor):
    """A tensor of torch's, with cumm's two ways to NumPy."""

    # As for a parameter, whatever is computed from it is a plain tensor.
    __torch_function__ = torch.nn.Parameter.__torch_function__

    def numpy(self, *, force: bool = False) -> NDArray[Any]:
        """A copy of the values.

        Args:
            force: as in torch.
        """
        return super().numpy(force=force).copy()

    def numpy_view(self) -> NDArray[Any]:
        """An array that shares this tensor's memory."""
        return super().numpy()


def from_numpy(arr: NDArray[Any]) -> Tensor:
    """A tensor that shares an array's memory, if that is contiguous and can be written.

    Args:
        arr: any array of numbers.
    """
    return torch.from_numpy(np.require(arr, requirements=["C", "W"])).as_subclass(Tensor)
