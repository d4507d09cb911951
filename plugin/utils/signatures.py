"""Checking a config's scalars against a constructor's annotations."""

import inspect
import re
from typing import Any

_ACCEPTED: dict[str, tuple[type, ...]] = {
    "bool": (bool,),
    "int": (int,),
    "float": (int, float),
    "str": (str,),
    "None": (type(None),),
    "Tensor": (),  # torch's `lr: float | Tensor`; a config holds none
}


def mistyped(parameter: inspect.Parameter, value: Any) -> str | None:
    """The expected type, if the annotation is a union of scalars that `value` is not in."""
    annotation = parameter.annotation
    text = annotation.__name__ if isinstance(annotation, type) else str(annotation)
    text = re.sub(r"Optional\[", "None, ", re.sub(r"typing\.|torch\.|Union\[|\]", "", text))
    names = re.split(r"\s*[|,]\s*", text.replace("NoneType", "None"))
    if value is parameter.default or not set(names) <= _ACCEPTED.keys():
        return None
    if any(type(value) in _ACCEPTED[name] for name in names):
        return None
    return " or ".join(name.replace("None", "null") for name in names if name != "Tensor")
