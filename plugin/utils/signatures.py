"""A constructor's signature is the only schema of its config."""

import inspect
from collections.abc import Callable, Mapping
from types import NoneType, UnionType
from typing import Annotated, Any, NamedTuple, TypeAlias, Union, get_args, get_origin

from torch import Tensor

from .errors import ConfigError
from .keys import UnknownKeyError

# Annotates a parameter that gets its config as it was written, with no `_target_` called.
AsWritten: TypeAlias = Annotated[Any, "as written"]

# For each scalar type: what a config calls it, and the types of the values that may stand for it.
_SCALARS: dict[Any, tuple[str, tuple[type, ...]]] = {
    bool: ("bool", (bool,)),
    int: ("int", (int,)),
    float: ("float", (int, float)),
    str: ("str", (str,)),
    NoneType: ("null", (NoneType,)),
}


def mistyped(parameter: inspect.Parameter, value: Any) -> str | None:
    """Name the expected type, if the annotation is a union of scalars that `value` is not in."""
    annotation = parameter.annotation
    is_union = get_origin(annotation) in (Union, UnionType)
    # Torch has `lr: float | Tensor`, and a config holds no tensor.
    kinds = [
        kind for kind in (get_args(annotation) if is_union else [annotation]) if kind is not Tensor
    ]
    are_scalars = kinds and all(isinstance(kind, type) and kind in _SCALARS for kind in kinds)
    if value is parameter.default or not are_scalars:
        return None
    if any(type(value) in _SCALARS[kind][1] for kind in kinds):
        return None
    return " or ".join(_SCALARS[kind][0] for kind in kinds)


def parameters_of(function: Any) -> Mapping[str, inspect.Parameter]:
    """A callable's parameters, with annotations that are written as text turned into types."""
    try:
        return inspect.signature(function, eval_str=True).parameters
    except (
        NameError,
        AttributeError,
        TypeError,
        SyntaxError,
    ):  # they name what only a checker sees
        return inspect.signature(function).parameters


class Parameters(NamedTuple):
    named: dict[str, inspect.Parameter]
    takes_others: bool


def named_parameters(target: Any) -> Parameters:
    """Those of a callable, or of a class together with the bases that it hands its `**` to."""
    functions = [target]
    if isinstance(target, type):
        bases = (base for base in target.__mro__[:-1] if "__init__" in vars(base))
        functions = [vars(base)["__init__"] for base in bases]
        if not functions:  # it is made by `__new__`, if it has arguments at all
            return Parameters({}, "__new__" in vars(target) or issubclass(target, tuple))
    named: dict[str, inspect.Parameter] = {}
    takes_others = False
    for function in functions:
        if not inspect.isfunction(function):  # a built-in may not say
            return Parameters(named, True)
        own = parameters_of(function).values()
        variadic = [p.kind for p in own if p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        named = {p.name: p for p in own if p.kind not in variadic and p.name != "self"} | named
        if inspect.Parameter.VAR_KEYWORD not in variadic:
            break
        # Our classes hand their `**` to their bases. Others may keep it.
        takes_others |= not function.__module__.startswith("sparselight.")
    return Parameters(named, takes_others)


def checked_arguments(where: str, target: Any, given: Mapping[str, Any]) -> dict[str, Any]:
    """Return the arguments, or report a misspelt name or a wrong type by its config key."""
    named, takes_others = named_parameters(target)
    for key, value in given.items():
        if key in named:
            if expected := mistyped(named[key], value):
                raise ConfigError(f"{where}.{key} must be {expected}, got {value!r}")
        elif not takes_others:
            raise UnknownKeyError(f"{where}.{key}", [f"{where}.{name}" for name in named])
    return dict(given)


def accepted(target: Callable[..., Any], **offered: Any) -> dict[str, Any]:
    """Those of the offered arguments that the target names."""
    named = named_parameters(target).named
    return {key: value for key, value in offered.items() if key in named}
