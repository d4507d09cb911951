"""Making the objects that a config names, with its mistakes told by their keys.

Hydra's `instantiate` would read a class name such as `${x}` as an interpolation, and checks no
argument against the signature.
"""

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

from lightning_fabric.utilities.exceptions import MisconfigurationException

from ..network.layers import import_target
from ..utils.errors import ConfigError, is_fault_in_users_code, is_mistake
from ..utils.signatures import mistyped
from ..utils.spelling import unknown

_HYDRA_KEYS = ("_target_", "_partial_", "_args_", "_recursive_", "_convert_")


@contextmanager
def checking(where: str) -> Iterator[None]:
    """Report a value that is refused inside as a mistake in this part of the config.

    Any other failure, such as a full memory or a fault in the user's code, stays what it is.
    """
    try:
        yield
    except (ValueError, TypeError, MisconfigurationException) as error:
        is_from_a_worker = "Original Traceback" in str(error)  # a loader's; its frames are lost
        is_known = isinstance(error, ConfigError) or is_mistake(error)
        if is_known or is_from_a_worker or is_fault_in_users_code(error):
            raise
        raise ConfigError(f"{where}: {' '.join(str(error).split())}") from error


def instantiate(where: str, node: Any, /, **offered: Any) -> Any:
    """Call the node's `_target_`. Of `offered` it gets what it takes and the node leaves open."""
    make = prepare(where, node, **offered)
    with checking(where):
        return make if node.get("_partial_") else make()


def prepare(where: str, node: Any, /, **offered: Any) -> Callable[..., Any]:
    """The node's `_target_` with its arguments checked and bound."""
    if not isinstance(node, Mapping) or "_target_" not in node:
        raise ConfigError(f"{where} needs a _target_, got {node!r}")
    with checking(where):
        target = import_target(node["_target_"])
        parameters, takes_any = _parameters(target)
    arguments = {key: value for key, value in node.items() if key not in _HYDRA_KEYS}
    for key, value in arguments.items():
        if key in parameters:
            if expected := mistyped(parameters[key], value):
                raise ConfigError(f"{where}.{key} must be {expected}, got {value!r}")
        elif not takes_any:
            raise ConfigError(
                unknown("key", f"{where}.{key}", (f"{where}.{n}" for n in parameters))
            )
    if node.get("_recursive_", True):
        arguments = _within(where, arguments)
    taken = {k: v for k, v in offered.items() if k in parameters and arguments.get(k) is None}
    return partial(target, *_within(where, node.get("_args_", [])), **arguments | taken)


def _within(where: str, value: Any) -> Any:
    if isinstance(value, Mapping):
        if "_target_" in value:
            return instantiate(where, value)
        return {key: _within(f"{where}.{key}", member) for key, member in value.items()}
    if isinstance(value, list):
        return [_within(f"{where}.{index}", member) for index, member in enumerate(value)]
    return value


def _parameters(target: Any) -> tuple[dict[str, inspect.Parameter], bool]:
    """The named parameters of a callable or of a class and its bases, and whether others pass."""
    functions = [target]
    if isinstance(target, type):
        functions = [vars(base)["__init__"] for base in target.__mro__ if "__init__" in vars(base)]
    named: dict[str, inspect.Parameter] = {}
    takes_any = False
    for function in functions:
        if not inspect.isfunction(function):  # a built-in may not say
            return named, True
        own = inspect.signature(function).parameters.values()
        variadic = [p.kind for p in own if p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        named = {p.name: p for p in own if p.kind not in variadic and p.name != "self"} | named
        if inspect.Parameter.VAR_KEYWORD not in variadic:
            break
        # Our classes hand their `**` to their bases. Others may keep it.
        takes_any |= not function.__module__.startswith("sparselight.")
    return named, takes_any
