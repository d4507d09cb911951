"""The keys of a module's state, without the parts that wrappers put into them."""

from typing import Any

from torch import nn

from ..nn.torch_modules import COMPILED_CHILD

_WRAPPERS = (nn.parallel.DistributedDataParallel, nn.DataParallel)


def uncompiled_name(key: str) -> str:
    """A name without the part that `torch.compile` puts in."""
    return ".".join(part for part in key.split(".") if part != COMPILED_CHILD)


def unwrapped_name(model: nn.Module, key: str) -> str:
    """A state key without the parts that `torch.compile` and DDP put in."""
    kept = []
    holder: Any = model
    for part in key.split("."):
        if part != COMPILED_CHILD and not (part == "module" and isinstance(holder, _WRAPPERS)):
            kept.append(part)
        holder = getattr(holder, part, None)
    return ".".join(kept)


def unwrapped_state(model: nn.Module, state: dict[str, Any]) -> dict[str, Any]:
    return {unwrapped_name(model, key): value for key, value in state.items()}


def state_under(prefix: str, state: dict[str, Any]) -> dict[str, Any]:
    """The entries of one child, under that child's own keys."""
    return {k.removeprefix(prefix): value for k, value in state.items() if k.startswith(prefix)}
