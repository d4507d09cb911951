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
from ..utils.signatures import mistyped
from ..utils.spelling import unknown
from .place import Built, Flow, Place
from .registry import Factory

_INPUT_WIDTHS = ("in_channels", "in_features", "num_features", "num_channels", "channels")
_OUTPUT_WIDTHS = ("out_channels", "out_features")
_KINDS = {
    "sparse": "sparse",
    "grid": "a dense grid",
    "vector": "a dense vector",
    "list": "a list of branches, which `join` or `add` makes one",
}


def import_target(target: Any) -> Factory:
    try:
        factory: Factory = pkgutil.resolve_name(target)
    except (ImportError, AttributeError, ValueError, TypeError) as error:
        raise ValueError(f"cannot import the _target_ {target!r}: {error}") from error
    return factory


def check_names(owner: str, given: Iterable[Any], known: Iterable[str]) -> None:
    names = list(known)
    for name in given:
        if name not in names:
            raise ValueError(f"{owner} has an {unknown('argument', name, names)}")


def build_layer(name: str, factory: Factory, written: Any, extra: Any, place: Place) -> Built:
    signature = inspect.signature(factory).parameters
    named = {n: p for n, p in signature.items() if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}
    from_torch = getattr(factory, "__module__", "").startswith("torch.")
    supplied = _supplied(named, place.flow, from_torch)

    arguments = place.value(written)
    if arguments is None:
        arguments = {}
    elif not isinstance(arguments, Mapping):
        first = next((n for n in named if n not in supplied and n != "spatial_size"), None)
        if first is None:
            raise ValueError(f"{name} takes no argument, got {arguments!r}")
        arguments = {first: arguments}
    arguments = {**arguments, **place.value(extra)}
    # Torch's plain modules declare **kwargs only to refuse them.
    if len(named) == len(signature) or getattr(factory, "__init__", None) is Module.__init__:
        check_names(name, arguments, named)
    for key, value in supplied.items():
        if arguments.setdefault(key, value) != value and key != "spatial_size":
            raise ValueError(f"{name} has {key}={arguments[key]!r}, but its input has {value}")
    for key, parameter in named.items():
        _check_argument(name, parameter, arguments.get(key, parameter.empty))

    with place.scope.budget:
        module = factory(**arguments)
    if not isinstance(module, Module):
        raise TypeError(f"{name} must give a torch.nn.Module, got {type(module).__name__}")
    flow = _flow_after(name, module, arguments, place.flow)
    return Built(OnFeatures(module) if from_torch else module, flow)


def _supplied(named: Mapping[str, Any], flow: Flow, from_torch: bool) -> dict[str, Any]:
    supplied: dict[str, Any] = {}
    if width := next((name for name in _INPUT_WIDTHS if name in named), None):
        supplied[width] = flow.channels
    if "dim" in named and not from_torch:  # torch's `dim` is an axis
        supplied["dim"] = flow.dim
    if "spatial_size" in named and flow.size is not None:
        supplied["spatial_size"] = flow.size
    return supplied


def _check_argument(layer: str, parameter: inspect.Parameter, value: Any) -> None:
    if value is parameter.empty:
        if parameter.default is parameter.empty:
            hint = ", here or from build_network" if parameter.name == "spatial_size" else ""
            raise ValueError(f"{layer} needs the argument {parameter.name!r}{hint}")
        return
    if expected := mistyped(parameter, value):
        raise TypeError(f"{layer}'s {parameter.name} must be {expected}, got {value!r}")


def _flow_after(name: str, module: Module, arguments: Mapping[str, Any], flow: Flow) -> Flow:
    takes = getattr(module, "takes", Layer.takes)
    if flow.kind is not None and flow.kind not in takes:
        raise ValueError(
            f"{name} takes a value that is {' or '.join(_KINDS[kind] for kind in takes)}, "
            f"but here it is {_KINDS[flow.kind]}"
        )
    widths = (getattr(module, key, arguments.get(key)) for key in _OUTPUT_WIDTHS)
    channels = next((width for width in widths if isinstance(width, int)), flow.channels)
    own = windows_of([module], flow.dim)
    windows = None if own is None or flow.windows is None else (*flow.windows, *own)
    kind = getattr(module, "gives", None) or flow.kind
    after = replace(flow, channels=channels, kind=kind, windows=windows)
    if isinstance(module, Unflatten):
        after = replace(after, input_size=module.output_size, windows=())
    _ = after.size  # raises if the grid has shrunk to nothing
    return after
