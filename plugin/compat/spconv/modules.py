"""The base of the layers, their container, and the layers that leave the sites alone."""

from collections import OrderedDict
from collections.abc import Iterator
from typing import Any, cast

from torch import Tensor, nn

from sparselight.nn import apply_batch_norm

from .core import SparseConvTensor
from .missing import refusing_other_names

__all__ = [
    "Identity",
    "RemoveGrid",
    "SparseBatchNorm",
    "SparseIdentity",
    "SparseModule",
    "SparseReLU",
    "SparseSequential",
    "SparseSyncBatchNorm",
    "ToDense",
    "assign_name_for_sparse_modules",
    "is_spconv_module",
]
__getattr__ = refusing_other_names(__name__, __all__)

# spconv skips torch's modules for a tensor without rows. These must run even so: the next layer
# expects the width that a Linear gives, and other ranks wait for a SyncBatchNorm.
_RUN_WITHOUT_ROWS = (nn.Linear, nn.SyncBatchNorm)


class SparseModule(nn.Module):
    """A module to which `SparseSequential` passes the whole tensor, not only its features.

    Args:
        name: a label, which has no effect.
    """

    def __init__(self, name: str | None = None) -> None:
        super().__init__()
        self.name = name
        self._sparse_unique_name = ""


class SparseSequential(SparseModule):
    """Run modules in turn. Those that are not spconv's are applied to the features.

    Args:
        *args: the modules, or one `OrderedDict` of them by name.
        **kwargs: more modules, by name.
    """

    def __init__(self, *args: Any, **kwargs: nn.Module) -> None:
        super().__init__()
        is_named = len(args) == 1 and isinstance(args[0], OrderedDict)
        for key, module in args[0].items() if is_named else enumerate(args):
            self.add_module(str(key), module)
        for name, module in kwargs.items():
            if name in self._modules:
                raise ValueError(f"there is already a module named {name!r}")
            self.add_module(name, module)

    def add(self, module: nn.Module, name: str | None = None) -> None:
        """Append a module.

        Args:
            module: it runs after the others.
            name: its name in the state; by default, its position.
        """
        if name is None:
            name = str(len(self))
            if name in self._modules:
                raise KeyError(f"there is already a module named {name!r}")
        self.add_module(name, module)

    def __len__(self) -> int:
        return len(self._modules)

    def __iter__(self) -> Iterator[nn.Module]:
        return cast(Iterator[nn.Module], iter(self._modules.values()))

    def __getitem__(self, idx: int) -> nn.Module:
        return list(self)[idx]

    def forward(self, input: Any) -> Any:
        waiting = list(self)
        while waiting:
            module = waiting.pop(0)
            if is_spconv_module(module) or not isinstance(input, SparseConvTensor):
                input = module(input)
            elif input.features.shape[0] == 0 and not isinstance(module, _RUN_WITHOUT_ROWS):
                continue
            elif isinstance(module, nn.BatchNorm1d | nn.SyncBatchNorm):
                is_rectified = waiting and type(waiting[0]) in (nn.ReLU, nn.LeakyReLU)
                activation = waiting.pop(0) if is_rectified else None
                input = input.replace_feature(apply_batch_norm(module, input.features, activation))
            else:
                input = input.replace_feature(module(input.features))
        return input


class _OnFeatures(nn.Module):
    """Lets the torch module that follows it among a class's bases take a sparse tensor too."""

    def forward(self, input: Any) -> Any:
        if isinstance(input, SparseConvTensor):
            return input.replace_feature(super().forward(input.features))
        return super().forward(input)


class SparseBatchNorm(_OnFeatures, nn.BatchNorm1d):
    """Torch's `BatchNorm1d`, for a sparse tensor or a dense one.

    Args:
        num_features, eps, momentum, affine, track_running_stats, bias, device, dtype: as in torch.
    """


class SparseSyncBatchNorm(_OnFeatures, nn.SyncBatchNorm):
    """Torch's `SyncBatchNorm`, for a sparse tensor or a dense one.

    Args:
        num_features, eps, momentum, affine, track_running_stats, bias, device, dtype: as in torch.
        process_group: the ranks to take the statistics over.
    """


class SparseReLU(_OnFeatures, nn.ReLU):
    """Torch's `ReLU`, for a sparse tensor or a dense one.

    Args:
        inplace: overwrite the input's features.
    """


class SparseIdentity(_OnFeatures, nn.Identity):
    """Torch's `Identity`, which gives a shallow copy of a sparse tensor."""


class Identity(nn.Module):
    """Return the input itself."""

    def forward(self, input: Any) -> Any:
        return input

    def input_spatial_size(self, out_size: Any) -> Any:
        """The size of the input, which is that of the output.

        Args:
            out_size: the size of the output.
        """
        return out_size


class ToDense(SparseModule):
    """Give the dense `[batch_size, C, *spatial_shape]` tensor."""

    def forward(self, x: SparseConvTensor) -> Tensor:
        return x.dense()


class RemoveGrid(SparseModule):
    """Set the input's `grid` to None, and return the input."""

    def forward(self, x: SparseConvTensor) -> SparseConvTensor:
        x.grid = None
        return x


def is_spconv_module(module: nn.Module) -> bool:
    """Whether a module takes a whole `SparseConvTensor`.

    Args:
        module: any module.
    """
    return isinstance(module, (SparseModule, SparseBatchNorm, SparseReLU))


def assign_name_for_sparse_modules(module: nn.Module) -> None:
    """Give each `SparseModule` its path in the model, as `_sparse_unique_name`.

    Args:
        module: the model.
    """
    for path, child in module.named_modules():
        if isinstance(child, SparseModule):
            child._sparse_unique_name = path
