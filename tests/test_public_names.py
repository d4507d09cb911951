"""Every public name says what it does, and explains each of its arguments."""

import importlib
import inspect
import re

import pytest

from sparselight.utils.signatures import named_parameters

PACKAGES = [
    "sparselight",
    *(
        f"sparselight.{name}"
        for name in (
            "callbacks",
            "cli",
            "compat",
            "compat.minkowski",
            "compat.minkowski.modules.resnet_block",
            "compat.minkowski.modules.senet_block",
            "compat.minkowski.utils",
            "configs",
            "datamodules",
            "datamodules.transforms",
            "export",
            "models",
            "network",
            "nn",
            "ops",
            "prediction",
            "profiling",
            "scn",
            "tasks",
            "utils.nested",
            "utils.pictures",
        )
    ),
]


def explained(*docstrings):
    entries = re.findall(
        r"^\s+([*\w]+(?:, [*\w]+)*):\s", "\n".join(filter(None, docstrings)), re.MULTILINE
    )
    return {name.lstrip("*") for entry in entries for name in entry.split(", ")}


def arguments(function):
    listed = inspect.signature(function).parameters.values()
    return {p.name for p in listed if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)} - {
        "self",
        "cls",
    }


def gaps(name, value):
    if not value.__doc__:
        yield name
    if not inspect.isclass(value):
        yield from (f"{name}({gap})" for gap in arguments(value) - explained(value.__doc__))
        return
    ours = [base for base in value.__mro__ if base.__module__.startswith("sparselight")]
    wanted = getattr(value, "_fields", None) or named_parameters(value).named
    yield from (f"{name}({gap})" for gap in set(wanted) - explained(*(b.__doc__ for b in ours)))
    for method in {key for base in ours for key in vars(base) if not key.startswith("_")}:
        # Torch and Lightning document their hooks, and a layer's docstring its `forward`.
        is_hook = any(hasattr(base, method) for base in value.__mro__ if base not in ours)
        function = getattr(value, method)
        if (inspect.isfunction(function) or inspect.ismethod(function)) and not is_hook:
            docstrings = [getattr(base, method).__doc__ for base in ours if method in vars(base)]
            if not any(docstrings):
                yield f"{name}.{method}"
            yield from (
                f"{name}.{method}({gap})" for gap in arguments(function) - explained(*docstrings)
            )


def test_the_check_notices_a_gap():
    def half(first, second):
        """Args:
        first: is explained.
        """

    assert list(gaps("half", half)) == ["half(second)"]


@pytest.mark.parametrize("package", PACKAGES)
def test_each_argument_is_documented(package):
    module = importlib.import_module(package)
    values = {name: getattr(module, name) for name in module.__all__}
    assert [
        gap for name, value in values.items() if callable(value) for gap in gaps(name, value)
    ] == []
