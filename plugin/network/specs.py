"""A spec from whatever `build_network` is given: a name, a config, or changes to one."""

from collections.abc import Mapping
from typing import Any

from sparselight.configs.reading import merged, read_choice

from ..utils.containers import plain_spec
from ..utils.spelling import unknown

HYDRA_KEYS = ("_recursive_", "_convert_")
_BUILDER = "sparselight.build_network"  # the `_target_` of the packaged files


def whole_spec(spec: Any, parameters: Mapping[str, Any]) -> Any:
    """Give the spec in plain containers, with these values for its parameters."""
    changes = {name: plain_spec(value) for name, value in parameters.items()}
    if spec is None:
        return changes
    spec = without_builder(
        read_choice("network", spec) if isinstance(spec, str) else plain_spec(spec)
    )
    known = list(spec) if isinstance(spec, Mapping) else []
    for name in changes.keys() - known:
        raise ValueError(unknown("parameter", name, known))
    return merged(spec, changes) if changes else spec


def without_builder(spec: Any) -> Any:
    """Leave out the keys by which Hydra's `instantiate` finds `build_network`."""
    if not (isinstance(spec, Mapping) and spec.get("_target_") == _BUILDER):
        return spec
    return {key: value for key, value in spec.items() if key not in ("_target_", *HYDRA_KEYS)}
