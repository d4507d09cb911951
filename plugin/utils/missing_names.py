"""The error for a name of another library that our stand-in for it lacks."""

from collections.abc import Iterable, Mapping

from .spelling import unknown


def missing_name(
    module: str, library: str, name: str, known: Iterable[str], replacements: Mapping[str, str]
) -> AttributeError:
    """The error that a stand-in's module-level `__getattr__` raises.

    Args:
        module: the stand-in's own name.
        library: the library that it stands in for.
        name: what was asked for.
        known: the names that the stand-in has.
        replacements: what to use instead, by missing names that are separated by spaces.
    """
    for names, replacement in replacements.items():
        if name in names.split():
            return AttributeError(f"{module} has no {name}; use {replacement} instead")
    return AttributeError(
        f"{module} has an {unknown('name', name, known)} (for {library}'s other parts, "
        "use the layers of sparselight.nn instead)"
    )
