"""The reference of the Python interface. What it lists is what sparselight promises to keep."""

import functools
import importlib
import inspect
from typing import Any

from docstrings import meanings, our_bases, summary, table

from sparselight.utils.signatures import named_parameters

# Of each module, the names in its `__all__`. One that an earlier module has is not listed again.
MODULES = (
    "sparselight",
    "sparselight.nn",
    "sparselight.ops",
    "sparselight.datamodules",
    "sparselight.datamodules.transforms",
    "sparselight.tasks",
    "sparselight.callbacks",
    "sparselight.prediction",
    "sparselight.configs",
    "sparselight.compat",
    "sparselight.utils.nested",
    "sparselight.utils.pictures",
)
# These serve sparselight's own packages, and may change. Other documented members are promised.
INTERNAL_NAMES = ("per_axis",)
INTERNAL_MEMBERS = {
    "Predictor": "decoder on_tiles stream ungrouped",
    "Task": "head_outputs use_recipe adapt_once loss_parameters decoders saved_description "
    "saved_decoder saved_heads",
    "Recipe": "apply_freeze parameter_groups",
    "Sums": "of_head",
    "Autoencoding": "vae",
    "Sanitation": "write_model",
    "Collate": "on_grid",
    "DataKind": "targets_in check_classes batch_maker voting_makers encoding_settings "
    "split_settings prediction_loader input_from_file input_from_points input_from_strokes "
    "input_from_sample",
    "FileData": "finder folder index sample_at class_names split_listing",
    "Points": "identities slices",
    "Prediction": "of_head",
}


@functools.cache
def promised() -> dict[str, Any]:
    """Give each promised class and function by its full name."""
    names: dict[Any, str] = {}
    for path in MODULES:
        module = importlib.import_module(path)
        for name in module.__all__:
            if callable(value := getattr(module, name)) and name not in INTERNAL_NAMES:
                names.setdefault(value, f"{path}.{name}")
    return {name: value for value, name in names.items()}


def link(value: Any) -> str:
    """Link to a class or function, or to its nearest promised base."""
    names = {known: name for name, known in promised().items()}
    nearest = next(base for base in getattr(value, "__mro__", [value]) if base in names)
    return f"{{py:obj}}`~{names[nearest]}`"


def pages() -> dict[str, str]:
    return {f"python/{module}.md": _page(module) for module in MODULES}


def add_inherited_arguments(
    _app: Any, what: str, _name: str, kind: Any, _options: Any, lines: list[str]
) -> None:
    """Add to a class the arguments that it has from bases which have no entry of their own."""
    if what != "class":
        return
    bases = our_bases(kind)[1:]
    covered = [older for base in bases if base in promised().values() for older in our_bases(base)]
    taken, explained = named_parameters(kind).named, meanings([kind, *covered])
    for name, text in meanings(bases).items():
        if name in taken and name not in explained:
            lines += ["", f":param {name}: {text}"]


def _page(module: str) -> str:
    own = {name: value for name, value in promised().items() if name.rpartition(".")[0] == module}
    overview = table(("Name", "What it is"), ((link(v), summary(v)) for v in own.values()))
    entries = "\n".join(_entry(name, value) for name, value in own.items())
    about = summary(importlib.import_module(module))
    return f"# {module}\n\n{about}\n\n{overview}\n```{{eval-rst}}\n{entries}```\n"


def _entry(name: str, value: Any) -> str:
    if not inspect.isclass(value):
        return f".. autofunction:: {name}\n"
    hidden = ", ".join(INTERNAL_MEMBERS.get(value.__name__, "").split())
    options = [":members:", f":exclude-members: {hidden or '_'}"]
    options += [":special-members: __call__"] * (value.__name__ == "Predictor")
    names = {known: full for full, known in promised().items()}
    bases = [names[base] for base in our_bases(value)[1:] if base in names][:1]
    options += [
        f"\n   It also has the arguments and methods of :class:`~{base}`." for base in bases
    ]
    return f".. autoclass:: {name}\n" + "".join(f"   {option}\n" for option in options)
