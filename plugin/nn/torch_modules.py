"""Recognising torch's own modules, and modules that a user has altered."""

from torch import nn
from torch.nn.modules import module as modules

TorchConvolution = (
    nn.Conv1d | nn.Conv2d | nn.Conv3d | nn.ConvTranspose1d | nn.ConvTranspose2d | nn.ConvTranspose3d
)
TorchNorm = (
    nn.BatchNorm1d
    | nn.BatchNorm2d
    | nn.BatchNorm3d
    | nn.SyncBatchNorm
    | nn.InstanceNorm1d
    | nn.InstanceNorm2d
    | nn.InstanceNorm3d
    | nn.LayerNorm
    | nn.GroupNorm
)
COMPILED_CHILD = "_orig_mod"  # the name under which `torch.compile`'s wrapper holds the module


def uncompiled(module: nn.Module) -> nn.Module:
    """The module that `torch.compile` was given, or this one."""
    return dict(module.named_children()).get(COMPILED_CHILD, module)


def is_adapter(module: nn.Module) -> bool:
    """Whether it is a `sparselight.compat.Adapter`, which holds another library's whole model."""
    return hasattr(type(module), "_is_adapter")


def is_hooked_or_patched(module: nn.Module, *, forward_only: bool = False) -> bool:
    """Whether calling `module` may do more than its class's `forward`.

    Such a module must not be fused, folded or skipped. Torch has no public way to list a module's
    hooks, so this function and `has_global_hooks` alone read its private tables.

    Args:
        module: only its own hooks count, not its children's or global ones.
        forward_only: ignore backward hooks and compilation, for a module that only predicts.
    """
    if "forward" in module.__dict__ or module._forward_hooks or module._forward_pre_hooks:
        return True
    if forward_only:
        return False
    is_compiled = module._compiled_call_impl is not None
    return is_compiled or bool(module._backward_hooks or module._backward_pre_hooks)


def is_foreign(module: nn.Module) -> bool:
    """Whether a prediction through `module` itself runs other code than torch's and our layers'."""
    is_known = type(module).__module__.startswith(("sparselight.nn.", "torch.nn."))
    return not is_known or is_hooked_or_patched(module, forward_only=True)


def may_overwrite_input(module: nn.Module) -> bool:
    """Whether `module` holds a layer that works in place, or one whose code is not known."""
    return any(is_foreign(part) or getattr(part, "inplace", False) for part in module.modules())


def has_global_hooks() -> bool:
    """Whether hooks are registered for all modules, as our counters and timers do."""
    return bool(
        modules._global_forward_hooks
        or modules._global_forward_pre_hooks
        or modules._global_backward_hooks
        or modules._global_backward_pre_hooks
    )
