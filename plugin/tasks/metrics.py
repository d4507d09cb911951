"""The torchmetrics that `task.metrics` adds."""

import inspect
from collections.abc import Mapping
from typing import Any

import torchmetrics
from torchmetrics import Metric

from ..utils.containers import plain_spec
from ..utils.errors import ConfigError, checking
from ..utils.spelling import unknown
from .specs import Entry, build, listed, names_code, parse

# Others may download and load networks, so a model file cannot name them without trust.
_PLAIN_METRICS = {
    name: getattr(package, name)
    for package in (torchmetrics.classification, torchmetrics.regression)
    for name in package.__all__
}


def named_entries(spec: Any) -> dict[str, Any]:
    """A mapping names its entries, and a list leaves that to their classes. Nulls are left out."""
    spec = plain_spec(spec)
    if isinstance(spec, Mapping) and not {"type", "_target_"} & spec.keys():
        return {str(name): entry for name, entry in spec.items() if entry is not None}
    entries: dict[str, Any] = {}
    for index, entry in enumerate([] if spec is None else listed(spec)):
        name = _parse(f"task.metrics.{index}", entry).name
        if name in entries:
            raise ConfigError(
                f"task.metrics has {name} twice; name each, as in {{NAME: {{type: ...}}}}"
            )
        entries[name] = entry
    return entries


def make_metric(name: str, entry: Any, **offered: Any) -> Metric:
    """Of `offered`, the metric gets what it takes and its entry leaves open."""
    where = f"task.metrics.{name}"
    _, factory, arguments = _parse(where, entry)
    if isinstance(factory, Metric):
        return factory.clone()
    # Torchmetrics' `Accuracy` and the like choose a class in `__new__`.
    constructor = vars(factory).get("__new__", factory)
    taken = inspect.signature(constructor).parameters.keys() & offered.keys()
    with checking(where):
        metric = build(where, factory, {key: offered[key] for key in taken} | arguments)
    if not isinstance(metric, Metric):
        raise ConfigError(f"{where} must be a torchmetrics Metric, got {type(metric).__name__}")
    return metric


def is_plain(entry: Any) -> bool:
    """Whether an entry names only one of torchmetrics' classification or regression metrics."""
    arguments = dict(entry) if isinstance(entry, Mapping) else {"type": entry}
    packages: tuple[str, ...] = ("",)
    if "_target_" in arguments:  # without a package it would be a module of the working folder
        packages = ("torchmetrics", "torchmetrics.classification", "torchmetrics.regression")
    package, _, name = str(arguments.pop("_target_", None) or arguments.get("type")).rpartition(".")
    return package in packages and name in _PLAIN_METRICS and not names_code(arguments)


def _parse(where: str, entry: Any) -> Entry:
    return parse(where, entry, _find)


def _find(name: str) -> Any:
    if name not in _PLAIN_METRICS:
        raise ValueError(
            f"{unknown('torchmetric', name, _PLAIN_METRICS)} (_target_ names any other)"
        )
    return _PLAIN_METRICS[name]
