"""Stands in for SparseConvNet's compiled extension, of which scripts ask only one thing."""

import torch

__all__ = ["is_cuda_build"]


def is_cuda_build() -> bool:
    """Whether the layers can run on a CUDA GPU, if there is one: they can wherever torch can."""
    return bool(torch.backends.cuda.is_built())


def __getattr__(name: str) -> object:
    raise AttributeError(
        f"sparselight.scn.SCN has no {name}: SparseConvNet's compiled functions are not offered; "
        "use the layers of sparselight.scn, or the operators of sparselight.ops, instead"
    )
