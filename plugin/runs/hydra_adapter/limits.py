"""Limits on what Hydra composes, so that a few small files cannot keep it busy for ever.

Hydra and OmegaConf have no hooks for this, so three of their functions are wrapped for a while.
"""

import functools
import io
import posixpath
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from hydra._internal import defaults_list
from omegaconf import Container, OmegaConf
from omegaconf.errors import InterpolationResolutionError

from ...utils.environment import replaced
from ...utils.errors import ConfigError, causes_of
from ...utils.yaml_text import CHARACTERS_PER_VALUE, MAX_REPEATED, check_yaml

MAX_FILES = 300  # in one config's `defaults`, at all levels; the packaged ones have about 30
_COST_OF_A_REFERENCE = 4  # in values, since each is parsed anew

_load = OmegaConf.load


class _TooManyValues(InterpolationResolutionError):
    """Of this class, so that OmegaConf passes it on as it is."""


@contextmanager
def within_limits() -> Iterator[None]:
    """Raise a `ConfigError` for a config that grows without bound as it is composed or resolved."""
    expand = defaults_list._create_defaults_tree_impl
    resolve = Container._resolve_interpolation_from_parse_tree
    files = values = 0

    def expand_counted(repo: Any, root: Any, **options: Any) -> Any:
        nonlocal files, values
        if root.node.is_virtual():  # a new composition, such as a sweep's next trial
            files = values = 0
        files += 1
        _check_defaults(root, files)
        return expand(repo, root, **options)

    def resolve_counted(container: Container, **arguments: Any) -> Any:
        nonlocal values
        values += _COST_OF_A_REFERENCE * str(arguments["value"]._value()).count("${")
        node = resolve(container, **arguments) if values <= MAX_REPEATED else None
        values += _size(node)
        if values > MAX_REPEATED:
            raise _TooManyValues(f"the interpolations repeat more than {MAX_REPEATED:,} values")
        return node

    try:
        with (
            replaced(OmegaConf, "load", _load_checked),
            replaced(defaults_list, "_create_defaults_tree_impl", expand_counted),
            replaced(Container, "_resolve_interpolation_from_parse_tree", resolve_counted),
        ):
            yield
    except Exception as error:
        # OmegaConf raises an error of its own, with that name in the text.
        if any("RecursionError" in repr(cause) for cause in causes_of(error)):
            raise ConfigError("the config is nested too deeply, or contains itself") from None
        raise


def _load_checked(file: Any) -> Any:
    if not hasattr(file, "read"):  # Hydra gives open files
        return _load(file)
    content = getattr(file, "buffer", file).read()
    return OmegaConf.create(_parsed(content, str(getattr(file, "name", "a config"))))


@functools.lru_cache(MAX_FILES)  # a run reads each file twice, and a sweep many more
def _parsed(content: str | bytes, source: str) -> Any:
    check_yaml(content, source)
    stream = io.BytesIO(content) if isinstance(content, bytes) else io.StringIO(content)
    vars(stream)["name"] = source  # for the parser's errors
    return OmegaConf.to_container(_load(stream))


def _check_defaults(tree: Any, files: int) -> None:
    """Refuse the file that a node of Hydra's defaults tree is in, if it includes itself."""
    including = []
    while (tree := tree.parent) is not None and not tree.node.is_virtual():
        including.append(posixpath.normpath(tree.node.get_config_path()))
    if including and including[0] in including[1:]:
        raise ConfigError(f"the config file {including[0]} is in its own defaults; take it out")
    if files > MAX_FILES:
        raise ConfigError(f"the config's defaults include more than {MAX_FILES} files")


def _size(node: Any) -> int:
    """Count the values of a resolved node, without resolving those inside it."""
    plain = OmegaConf.to_container(node) if OmegaConf.is_config(node) else node
    text = str(plain)
    return text.count(",") * (plain is not node) + len(text) // CHARACTERS_PER_VALUE
