"""The keys that a config has or could have, and network parameters that nothing reads."""

import re
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager
from typing import Any

from sparselight.configs.reading import choices_of, read_choice

from ..utils.keys import UnknownKeyError, meant_keys, suggesting
from ..utils.signatures import named_parameters
from .config import RunConfig
from .demands import dotted, leaves_and_nodes
from .known_parts import known_part

# These hold the user's own names, or are filled in by the program.
_NO_SETTINGS = re.compile(r"network\.(blocks|layers)\.|data\.label_map\.|choices\.|hydra\b|.*\b_")


def keys_of(config: Mapping[str, Any]) -> list[str]:
    """List a plain config's keys, with the further arguments that its classes take."""
    keys = dict.fromkeys(map(dotted, _keys(config)))
    return [*(key for key in keys if not _NO_SETTINGS.match(key)), "data.path", "hydra.run.dir"]


def suggesting_keys(config: RunConfig) -> AbstractContextManager[None]:
    """Let the message of an unknown key name one from any section of this config."""
    return suggesting(lambda: keys_of(config.to_plain()))


def check_network_parameters(config: Mapping[str, Any], written: str) -> None:
    """Refuse a parameter that no step reads and that looks like another key, as `widht` does.

    A packaged network's parameter may go unread, since an override can take the place of its use.

    Args:
        config: plain and resolved.
        written: its text before the interpolations were resolved.
    """
    spec = config["network"]
    if not isinstance(spec, Mapping) or "_target_" in spec:
        return
    read = {"layers", "blocks", "init", *re.findall(r"\$(\w+)", str(spec))}
    read |= set(re.findall(r"\$\{[^}]*?(\w+)[,\[}]", written))
    unread = {str(name) for name in spec} - read
    for choice in choices_of("network") if unread else ():
        unread -= read_choice("network", choice).keys()
    for key in sorted(f"network.{name}" for name in unread):
        if meant_keys(key, known := keys_of(config)):
            raise UnknownKeyError(key, known)


def _keys(config: Mapping[str, Any]) -> Iterator[tuple[Any, ...]]:
    for key, node in leaves_and_nodes(config):
        if key and not any(isinstance(name, int) for name in key):
            yield key
            part = isinstance(node, Mapping) and known_part(str(node.get("_target_")))
            yield from ((*key, name) for name in (named_parameters(part).named if part else ()))
