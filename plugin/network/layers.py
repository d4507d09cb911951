"""Calling a layer's constructor, whose signature is its only schema."""

import inspect
import pkgutil
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from torch.nn import Module

from ..nn import OnFeatures, Unflatten
from ..nn.layer import Layer
from ..nn.windows import windows_of
from ..utils.signatures import mistyped, parameters_of
from ..utils.spelling import unknown
from .context import Built, Context, TensorInfo
from .registry import Factory

_INPUT_WIDTHS = ("in_channels", "in_features", "num_features", "num_channels", "channels")
_OUTPUT_WIDTHS = ("out_channels", "out_features")
_KINDS = {
    "sparse": "sparse",
    "grid": "a dense grid",
    "vector": "a dense vector",
    "list": "a list of branches, which `join` or `add` makes one",
    "mapping": "the outputs of `heads`, which must be the last step",
}


def import_target(target: Any) -> Factory:
    """Import what a `_target_` names, or raise a `ValueError`."""
    try:
        factory: Factory = pkgutil.resolve_name(target)
    except (ImportError, AttributeError, ValueError, TypeError) as error:
        raise ValueError(f"cannot import the _target_ {target!r}: {error}") from error
    return factory


def check_names(owner: str, given: Iterable[Any], known: Iterable[str]) -> None:
    """Raise for the first of the `given` argument names that `owner` does not know."""
    names = list(known)
    for name in given:
        if name not in names:
            raise ValueError(f"{owner} has an {unknown('argument', name, names)}")


def build_layer(name: str, factory: Factory, written: Any, extra: Any, context: Context) -> Built:
    """Call a layer's factory with the spec's arguments and those that follow from its input.

    Args:
        name: what errors call the layer.
        factory: its class, or a function that returns a module.
        written: its arguments by name, or the first one alone, or None; not evaluated yet.
        extra: more arguments by name, from an `each`.
        context: where the step is.
    """
    signature = parameters_of(factory)
    named = {n: p for n, p in signature.items() if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}
    from_torch = getattr(factory, "__module__", "").startswith("torch.")
    supplied = _supplied(named, context.input, from_torch)

    arguments = context.evaluate(written)
    if arguments is None:
        arguments = {}
    elif not isinstance(arguments, Mapping):
        first = next((n for n in named if n not in supplied and n != "spatial_size"), None)
        if first is None:
            raise ValueError(f"{name} takes no argument, got {arguments!r}")
        arguments = {first: arguments}
    arguments = {**arguments, **context.evaluate(extra)}
    # A module without its own `__init__` inherits torch's **kwargs, which accepts nothing.
    is_variadic = len(named) < len(signature)
    if not is_variadic or getattr(factory, "__init__", None) is Module.__init__:
        check_names(name, arguments, named)
    for key, value in supplied.items():
        if arguments.setdefault(key, value) != value and key != "spatial_size":
            raise ValueError(f"{name} has {key}={arguments[key]!r}, but its input has {value}")
    for key, parameter in named.items():
        _check_argument(name, parameter, arguments.get(key, parameter.empty))

    with context.scope.budget:
        module = factory(**arguments)
    if not isinstance(module, Module):
        raise TypeError(f"{name} must give a torch.nn.Module, got {type(module).__name__}")
    info = _describe_output(name, module, arguments, context.input)
    return Built(OnFeatures(module) if from_torch else module, info)


def _supplied(named: Mapping[str, Any], info: TensorInfo, from_torch: bool) -> dict[str, Any]:
    """The arguments that the builder fills in: the input's width, `dim` and `spatial_size`."""
    supplied: dict[str, Any] = {}
    if width := next((name for name in _INPUT_WIDTHS if name in named), None):
        supplied[width] = info.channels
    if "dim" in named and not from_torch:  # torch's `dim` is an axis
        supplied["dim"] = info.dim
    if "spatial_size" in named and info.size is not None:
        supplied["spatial_size"] = info.size
    return supplied


def _check_argument(layer: str, parameter: inspect.Parameter, value: Any) -> None:
    if value is parameter.empty:
        if parameter.default is parameter.empty:
            hint = ", here or from build_network" if parameter.name == "spatial_size" else ""
            raise ValueError(f"{layer} needs the argument {parameter.name!r}{hint}")
        return
    if expected := mistyped(parameter, value):
        raise TypeError(f"{layer}'s {parameter.name} must be {expected}, got {value!r}")


def _describe_output(
    name: str, module: Module, arguments: Mapping[str, Any], info: TensorInfo
) -> TensorInfo:
    """Check that the module takes this input, and work out what is known of its output."""
    takes = getattr(module, "takes", Layer.takes)
    if info.kind is not None and info.kind not in takes:
        raise ValueError(
            f"{name} takes a value that is {' or '.join(_KINDS[kind] for kind in takes)}, "
            f"but here it is {_KINDS[info.kind]}"
        )
    widths = (getattr(module, key, arguments.get(key)) for key in _OUTPUT_WIDTHS)
    channels = next((width for width in widths if isinstance(width, int)), info.channels)
    own = windows_of([module], info.dim)
    windows = None if own is None or info.windows is None else (*info.windows, *own)
    kind = getattr(module, "gives", None) or info.kind
    after = replace(info, channels=channels, kind=kind, windows=windows)
    if isinstance(module, Unflatten):
        after = replace(after, input_size=module.output_size, windows=())
    _ = after.size  # raises if the grid has shrunk to nothing
    return after
