"""Plain lists and dictionaries in place of OmegaConf's, which Hydra's `instantiate` passes on."""

import functools
import sys
from collections.abc import Callable
from typing import Any, ParamSpec

P = ParamSpec("P")


def plain_spec(spec: Any) -> Any:
    """Resolve a config into plain containers, without importing OmegaConf for those who lack it."""
    omegaconf = sys.modules.get("omegaconf")
    if omegaconf is None or not omegaconf.OmegaConf.is_config(spec):
        return spec
    # This also gives back a dataclass, such as a transform, that OmegaConf has taken apart.
    return omegaconf.OmegaConf.to_object(spec)


def with_plain_arguments(constructor: Callable[P, None]) -> Callable[P, None]:
    """Give a constructor plain containers, also when it is called with a config's."""

    @functools.wraps(constructor)
    def convert(*arguments: P.args, **options: P.kwargs) -> None:
        call: Any = constructor
        call(*map(plain_spec, arguments), **{k: plain_spec(v) for k, v in options.items()})

    return convert
