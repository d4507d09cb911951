"""Every use of a private part of torch, each in one function.

Torch has no public way to ask these questions, or none that is fast enough for every operator
call. If a release of torch changes one, tests/ops/test_torch_internals.py shows which.
"""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

NO_BACKWARD_PASS = -1

# The public way takes as long as a launch.
current_stream: Callable[[int], int] = getattr(
    torch._C, "_cuda_getCurrentRawStream", lambda gpu: torch.cuda.current_stream(gpu).cuda_stream
)


def any_requires_grad(arguments: Iterable[Any]) -> bool:
    """Whether one of the arguments is a tensor that requires a gradient."""
    return bool(torch._C._any_requires_grad(*arguments))


def outside_inference() -> AbstractContextManager[Any]:
    """`torch.inference_mode(False)`, without the Python around it."""
    return torch._C._InferenceMode(False)


def version_of(tensor: Tensor) -> int:
    """A number that grows with each in-place operator on the tensor; 0 if torch keeps none."""
    return 0 if tensor.is_inference() else tensor._version


def is_intercepted() -> bool:
    """Whether any transform, dispatch mode or `torch.jit.trace` is watching this thread."""
    return (
        forward_ad._current_level >= 0
        or torch._C._are_functorch_transforms_active()
        or torch._C._len_torch_dispatch_stack() > 0
        or torch._C._is_tracing()
    )


def bare_apply(function: Any) -> Callable[..., Any]:
    """An autograd function's `apply`, without the Python that serves `torch.func`."""
    apply: Callable[..., Any] = super(torch.autograd.Function, function).apply
    return apply


def in_dispatch_mode() -> bool:
    """Whether a `TorchDispatchMode` is watching this thread's calls."""
    return torch._C._len_torch_dispatch_stack() > 0


def in_proxy_or_fake_mode() -> bool:
    """Whether one of the dispatch modes that `make_fx` and `torch.export` trace with is active."""
    modes = torch._C._TorchDispatchModeKey
    return any(torch._C._get_dispatch_mode(key) for key in (modes.PROXY, modes.FAKE))


def in_func_transform() -> bool:
    """Whether a transform of `torch.func`, such as `grad` or `vmap`, is running."""
    return torch._C._are_functorch_transforms_active()


def is_func_wrapper(tensor: Tensor) -> bool:
    """Whether this is a wrapper that a transform of `torch.func` put around a tensor."""
    return torch._C._functorch.is_functorch_wrapped_tensor(tensor)


def backward_pass_id() -> int:
    """The number of the backward pass that this thread is running, or `NO_BACKWARD_PASS`."""
    return torch._C._current_graph_task_id()


def next_node_number() -> int:
    """The number that autograd will give to the next node that this thread makes."""
    return torch.autograd._get_sequence_nr()


def running_node_number() -> int | None:
    """The number of the autograd node whose backward is running; None if there is none."""
    node = torch._C._current_autograd_node()
    return None if node is None else node._sequence_nr()


def in_checkpoint() -> bool:
    """Whether the innermost saved-tensor hooks are those of a non-reentrant `checkpoint`."""
    hooks = torch._C._autograd._top_saved_tensors_default_hooks(True)
    return hooks is not None and getattr(hooks[0], "__module__", "") == "torch.utils.checkpoint"


def let_size_vary(tensor: Tensor, axis: int) -> None:
    """Tell `torch.compile` not to specialise on this size. This loads the compiler."""
    torch._dynamo.maybe_mark_dynamic(tensor, axis)


def promise_within(count: int, least: int, most: int) -> None:
    """Tell `torch.export` the bounds of a size that depends on values. Its graph checks them."""
    torch._check(count >= least)
    torch._check(count <= most)


def assert_in_graph(holds: Tensor, message: str) -> None:
    """Raise unless a boolean tensor is true. `torch.export` records this, and reads no value."""
    torch._assert_async(holds, message)
