"""Reading YAML, with limits that make a few lines unable to stand for an endless value."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from .errors import ConfigError

MAX_DEPTH = 48  # OmegaConf copies by recursion, and overflows Python's stack not far beyond
MAX_REPEATED = 10_000  # values that aliases or interpolations may add
CHARACTERS_PER_VALUE = 100  # a long text counts as several values

_TAG = "tag:yaml.org,2002:"
_EXPONENT = r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+"
_WORDS = {
    "null": r"(?i:null)|~|",
    "bool": r"(?i:true|false)",
    "int": r"[-+]?(0|[1-9](_?\d)*)",
    "float": rf"{_EXPONENT}|[-+]?(\d+\.\d*|\.\d+|\.inf)|\.nan",
}


class _FileLoader(yaml.SafeLoader):
    """Reads scalars as Hydra does in a file: `1e-3` is a number, and a date is text."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value:
            if key.tag == f"{_TAG}str" and key.value in seen:
                problem = f"found duplicate key {key.value}"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            seen.add(key.value if key.tag == f"{_TAG}str" else None)
        return super().construct_mapping(node, deep)


class _WordLoader(_FileLoader):
    """Reads scalars as Hydra does on a command line: `no`, `010` and `1:30` are text too."""


_FileLoader.add_implicit_resolver(f"{_TAG}float", re.compile(rf"{_EXPONENT}$"), "-+.0123456789")
_FileLoader.add_constructor(f"{_TAG}timestamp", lambda _, node: node.value)
_WordLoader.yaml_implicit_resolvers = {
    None: [(_TAG + name, re.compile(rf"({form})$", re.ASCII)) for name, form in _WORDS.items()]
}


def read_yaml(path: Path) -> Any:
    """Read a file as plain values. `${...}` stays text; bad YAML raises a `ConfigError`."""
    return load_yaml(path.read_bytes(), str(path))


def load_yaml(text: str | bytes, source: str) -> Any:
    """Parse YAML as `read_yaml` does. Errors call it `source`."""
    return _load(text, source, _FileLoader)


def load_word(text: str, source: str) -> Any:
    """Parse the value of a KEY=VALUE on a command line."""
    return _load(text, source, _WordLoader)


def _load(text: str | bytes, source: str, loader: type[yaml.SafeLoader]) -> Any:
    check_yaml(text, source)
    with _reading(source):
        return yaml.load(text, loader)


@dataclass
class _Extent:
    """The size of a value once its aliases are expanded."""

    anchor: str | None = None
    values: int = 1
    depth: int = 0


def check_yaml(text: str | bytes, source: str) -> None:
    """Refuse YAML that is nested too deeply, contains itself, or grows too large by its aliases.

    It goes by the parser's events, so nothing is built or expanded.
    """
    anchored: dict[str | None, _Extent] = {}
    enclosing, repeated = [_Extent()], 0
    with _reading(source):
        for event in yaml.parse(text, yaml.SafeLoader):
            if isinstance(event, yaml.CollectionStartEvent):
                enclosing.append(_Extent(event.anchor))
                _check_depth(len(enclosing) - 1, event)
                continue
            if isinstance(event, yaml.CollectionEndEvent):
                value = enclosing.pop()
                value.depth += 1
            elif isinstance(event, yaml.ScalarEvent):
                value = _Extent(event.anchor, 1 + len(event.value) // CHARACTERS_PER_VALUE)
            elif isinstance(event, yaml.AliasEvent):
                if any(outer.anchor == event.anchor for outer in enclosing):
                    raise _fault(f"the alias *{event.anchor} is inside its own value", event)
                value = anchored.get(event.anchor, _Extent())
                repeated += value.values
                if repeated > MAX_REPEATED:
                    raise _fault(f"its aliases repeat more than {MAX_REPEATED:,} values", event)
                _check_depth(len(enclosing) - 1 + value.depth, event)
            else:
                continue
            anchored[value.anchor] = value
            enclosing[-1].values += value.values
            enclosing[-1].depth = max(enclosing[-1].depth, value.depth)


def _check_depth(depth: int, event: Any) -> None:
    if depth > MAX_DEPTH:
        raise _fault(f"it is nested more than {MAX_DEPTH} levels deep", event)


def _fault(problem: str, event: Any) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=event.start_mark)


@contextmanager
def _reading(source: str) -> Iterator[None]:
    try:
        yield
    except yaml.MarkedYAMLError as error:
        place = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        problem = ", ".join(filter(None, (error.context, error.problem)))
        raise ConfigError(f"cannot read {source}{place}: {problem}") from error
    except yaml.reader.ReaderError as error:
        raise ConfigError(f"{source} is not UTF-8 text; save it as that") from error
    except (ValueError, LookupError) as error:  # a tag that does not fit, as in `!!int x`
        raise ConfigError(f"cannot read {source}: {error}") from error
