"""Making the objects that a config names, with its mistakes told by their keys.

The keys are those of Hydra's `instantiate`. That would read text such as `${x}` as an interpolation
a second time, and it does not check the arguments against their signatures.
"""

from collections.abc import Mapping
from functools import partial
from typing import Any

from ...network.layers import import_target
from ...utils.errors import ConfigError, checking
from ...utils.signatures import AsWritten, checked_arguments, named_parameters

_HYDRA_KEYS = ("_target_", "_partial_", "_args_", "_recursive_", "_convert_")


def instantiate(where: str, node: Any, /, **offered: Any) -> Any:
    """Call the node's `_target_`. Of `offered` it gets what it takes and the node leaves open."""
    make = prepare(where, node, **offered)
    with checking(where):
        return make if node.get("_partial_") else make()


def prepare(where: str, node: Any, /, **offered: Any) -> "partial[Any]":
    """The node's `_target_` with its arguments checked, made and bound."""
    target, arguments = _checked(where, node)
    parameters = named_parameters(target).named
    if node.get("_recursive_", True):
        as_written = {name for name, p in parameters.items() if p.annotation == AsWritten}
        arguments |= made_values(where, {k: v for k, v in arguments.items() if k not in as_written})
    positional = made_values(where, {"_args": node.get("_args_", [])})["_args"]
    taken = {k: v for k, v in offered.items() if k in parameters and arguments.get(k) is None}
    return partial(target, *positional, **arguments | taken)


def made_values(where: str, values: Mapping[str, Any]) -> dict[str, Any]:
    """The values, with an object in place of each node that has a `_target_`."""
    return {key: _made(f"{where}.{key}", value) for key, value in values.items()}


def _made(where: str, value: Any) -> Any:
    if isinstance(value, list):
        return [_made(f"{where}.{index}", member) for index, member in enumerate(value)]
    if not isinstance(value, Mapping):
        return value
    return instantiate(where, value) if "_target_" in value else made_values(where, value)


def _checked(where: str, node: Any) -> tuple[Any, dict[str, Any]]:
    if not isinstance(node, Mapping) or "_target_" not in node:
        raise ConfigError(f"{where} needs a _target_, got {node!r}")
    with checking(where):
        target = import_target(node["_target_"])
        if not callable(target):
            raise TypeError(f"the _target_ {node['_target_']} is not a class or a function")
        given = {key: value for key, value in node.items() if key not in _HYDRA_KEYS}
        return target, checked_arguments(where, target, given)
