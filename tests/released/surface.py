"""Lists what a program may rely on. `python tests/released/surface.py` prints a release's record."""

import importlib
import inspect
import json
from pathlib import Path

import torch
from omegaconf import OmegaConf

from sparselight import configs
from sparselight.network import registry

MODULES = [
    "sparselight",
    "sparselight.callbacks",
    "sparselight.cli",
    "sparselight.configs",
    "sparselight.datamodules",
    "sparselight.datamodules.transforms",
    "sparselight.profiling",
    "sparselight.models",
    "sparselight.network",
    "sparselight.nn",
    "sparselight.ops",
    "sparselight.scn",
    "sparselight.tasks",
    "sparselight.utils.nested",
    "sparselight.utils.pictures",
]
# The methods of these are Lightning's hooks and their helpers, which programs do not call.
LIGHTNING_CLASSES = {"Callback", "LightningModule", "LightningDataModule"}
# The builder asks these of a layer.
BUILDER_METHODS = {"windows", "extra_repr"}


def parameters_of(function):
    """Each parameter as `name`, `name=default` or `*name`; those after a `*` are keywords only."""
    listed = []
    for parameter in inspect.signature(function).parameters.values():
        if parameter.kind is parameter.KEYWORD_ONLY and not any(p[0] == "*" for p in listed):
            listed.append("*")
        if parameter.kind is parameter.VAR_POSITIONAL:
            listed.append("*args")
        elif parameter.kind is parameter.VAR_KEYWORD:
            listed.append("**kwargs")
        elif parameter.default is parameter.empty:
            listed.append(parameter.name)
        else:
            is_plain = isinstance(parameter.default, int | float | str | tuple | None)
            listed.append(f"{parameter.name}={repr(parameter.default) if is_plain else '...'}")
    return [parameter for parameter in listed if parameter != "self"]


def constructor_of(cls):
    """The parameters of a class, with those that it hands on to its bases."""
    if issubclass(cls, tuple):
        return parameters_of(cls)
    listed = ["*args", "**kwargs"]
    for base in cls.__mro__:
        if "__init__" not in vars(base):
            continue
        if base is torch.nn.Module or not inspect.isfunction(base.__init__):
            return [parameter for parameter in listed if parameter not in ("*args", "**kwargs")]
        taken = {parameter.partition("=")[0] for parameter in listed if parameter[0] != "*"}
        own = [p for p in parameters_of(base.__init__) if p.partition("=")[0] not in taken]
        listed.remove("**kwargs")
        if "*args" in listed:
            place = listed.index("*args")
            listed[place : place + 1] = own if "**kwargs" in own or "*" in own else [*own, "*"]
        else:
            listed += ["*", *(parameter for parameter in own if parameter not in ("*", "*args"))]
        if "**kwargs" not in listed:
            break
    return listed


def describe(value):
    if not callable(value):
        return []
    listed = constructor_of(value) if inspect.isclass(value) else parameters_of(value)
    first_star = next((p for p in listed if p in ("*", "*args")), None)
    if first_star:
        place = listed.index(first_star) + 1
        listed = listed[:place] + [parameter for parameter in listed[place:] if parameter != "*"]
    return listed[:-1] if listed[-1:] == ["*"] else listed


def members_of(cls):
    if LIGHTNING_CLASSES & {base.__name__ for base in cls.__mro__}:
        return []
    ours = [base for base in cls.__mro__ if base.__module__.startswith("sparselight")]
    return sorted(
        {
            name
            for base in ours
            for name, member in vars(base).items()
            if inspect.isfunction(member) or isinstance(member, property | staticmethod)
            if not name.startswith("_") and name not in BUILDER_METHODS
        }
    )


def config_keys(*overrides):
    """The keys that an override can name, down to a transform's or a callback's arguments."""

    def leaves(node, prefix):
        for key, value in node.items():
            if f"{prefix}{key}" in ("network.blocks", "network.layers", "data.label_map"):
                yield f"{prefix}{key}"
            elif isinstance(value, dict) and value:
                yield from leaves(value, f"{prefix}{key}.")
            else:
                yield f"{prefix}{key}"

    return list(leaves(OmegaConf.to_container(configs.compose(*overrides)), ""))


def record():
    names = {}
    for module in map(importlib.import_module, MODULES):
        for name in module.__all__:
            value = getattr(module, name)
            names[f"{module.__name__}:{name}"] = describe(value)
            for member in members_of(value) if inspect.isclass(value) else []:
                names[f"{module.__name__}:{name}.{member}"] = describe(getattr(value, member))
    keys = {"": config_keys()}
    for path in sorted(Path(configs.__file__).parent.glob("*/*.yaml")):
        group = path.parent.name
        chosen = config_keys(f"{group}={path.stem}")
        # An experiment's values are a recipe, which may change; its name must stay.
        keys[f"{group}={path.stem}"] = [key for key in chosen if key.startswith(f"{group}.")]
    layers = sorted([*registry.BUILT_IN, *registry.STRUCTURE_NAMES])
    blocks = sorted(configs.compose("network=base").network.blocks)
    return {"names": names, "config": keys, "network": {"layers": layers, "blocks": blocks}}


if __name__ == "__main__":
    sections = (
        f"{json.dumps(section)}: {{\n"
        + ",\n".join(f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in entries.items())
        + "\n}"
        for section, entries in record().items()
    )
    print("{\n" + ",\n".join(sections) + "\n}")
