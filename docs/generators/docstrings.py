"""What the generated pages take from docstrings, and the tables that they put it in."""

import inspect
import re
from collections.abc import Iterable, Sequence
from typing import Any

from docstring_parser import DocstringStyle, parse


def summary(documented: Any) -> str:
    """Give a docstring's first paragraph on one line."""
    return " ".join(inspect.cleandoc(documented.__doc__).partition("\n\n")[0].split())


def meanings(classes: Iterable[type]) -> dict[str, str]:
    """Give what these classes' docstrings say of each argument. The first one wins."""
    found: dict[str, str] = {}
    for kind in classes:
        for entry in parse(vars(kind).get("__doc__") or "", DocstringStyle.GOOGLE).params:
            text = " ".join(str(entry.description).split())
            for name in entry.arg_name.split(", "):
                found.setdefault(name, text)
    return found


def our_bases(kind: type) -> list[type]:
    return [base for base in kind.__mro__ if base.__module__.startswith("sparselight.")]


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "".join(f"| {' | '.join(re.sub('[|]', '&#124;', c) for c in row)} |\n" for row in lines)
