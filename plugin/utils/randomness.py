"""Drawing random numbers without torch's global generator, which all threads share."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import init
from torch.overrides import TorchFunctionMode

# Torch's other initialisers, its distributions and torchvision's transforms call these.
_RANDOM_FUNCTIONS = frozenset(
    {
        *(torch.rand, torch.randn, torch.randint, torch.randperm),
        *(torch.rand_like, torch.randn_like, torch.randint_like),
        *(torch.bernoulli, torch.binomial, torch.multinomial, torch.normal, torch.poisson),
        *(Tensor.bernoulli, Tensor.bernoulli_, Tensor.multinomial, Tensor.random_),
        *(Tensor.uniform_, Tensor.normal_, Tensor.log_normal_),
        *(Tensor.cauchy_, Tensor.exponential_, Tensor.geometric_),
        *(init.uniform_, init.normal_, init.kaiming_uniform_),
    }
)


class OwnGenerator(TorchFunctionMode):
    """A `with` block whose draws on the CPU are those that follow `torch.manual_seed(seed)`.

    It holds for this thread alone, and neither reads nor writes the global generator. Seeding that
    inside `torch.random.fork_rng` would mix this thread's draws with those of all others.
    """

    def __init__(self, seed: int = 0) -> None:
        super().__init__()
        self._generator = torch.Generator().manual_seed(seed)

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if func in _RANDOM_FUNCTIONS and _uses_global_generator(args, kwargs):
            kwargs = kwargs | {"generator": self._generator}
        return func(*args, **kwargs)


def _uses_global_generator(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    tensors = (value for value in (*args, *kwargs.values()) if isinstance(value, Tensor))
    device = kwargs.get("device") or next((tensor.device for tensor in tensors), None)
    is_on_cpu = torch.device(device or torch.get_default_device()).type == "cpu"
    return is_on_cpu and kwargs.get("generator") is None
