"""The coordinate manager that all new tensors share, if a program asks for that."""

from dataclasses import dataclass

from .manager import CoordinateManager
from .options import SparseTensorOperationMode


@dataclass
class _Sharing:
    mode: SparseTensorOperationMode = SparseTensorOperationMode.SEPARATE_COORDINATE_MANAGER
    manager: CoordinateManager | None = None


_SHARING = _Sharing()


def set_sparse_tensor_operation_mode(operation_mode: SparseTensorOperationMode) -> None:
    """Choose whether tensors that are made from coordinates share the global manager.

    Args:
        operation_mode: with `SHARE_COORDINATE_MANAGER` they do, and their sites are kept until
            `clear_global_coordinate_manager` is called.
    """
    _SHARING.mode = SparseTensorOperationMode(operation_mode)


def sparse_tensor_operation_mode() -> SparseTensorOperationMode:
    """What `set_sparse_tensor_operation_mode` was last given."""
    return _SHARING.mode


def global_coordinate_manager() -> CoordinateManager | None:
    """The shared manager, if there is one."""
    return _SHARING.manager


def set_global_coordinate_manager(coordinate_manager: CoordinateManager | None) -> None:
    """Replace the shared manager.

    Args:
        coordinate_manager: the new one.
    """
    _SHARING.manager = coordinate_manager


def clear_global_coordinate_manager() -> None:
    """Drop the shared manager, so that the next tensor starts a new one."""
    _SHARING.manager = None


def manager_for_new_tensor(dim: int) -> CoordinateManager:
    if _SHARING.mode == SparseTensorOperationMode.SEPARATE_COORDINATE_MANAGER:
        return CoordinateManager(dim)
    if _SHARING.manager is None:
        _SHARING.manager = CoordinateManager(dim)
    return _SHARING.manager
