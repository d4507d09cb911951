"""Letting Hydra's overrides hold any text, as in `data.label_map={bâti:6,cours d'eau:9}`."""

import re

from hydra.core.override_parser import overrides_parser

_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_QUOTED_KEY = rf"(?<=[{{,])\s*({_QUOTED})(?=\s*:)"
_QUOTED_VALUE = rf"(?<=[=,:(\[])\s*(?:{_QUOTED})"
# What the grammar has no use for. A quote that opens a value and is never closed stays a mistake.
_FOREIGN = r"""[^\x00-\x7f]|(?!^)[~&#!;<>^`]|(?<![=:(\[])['"]"""
_INPUT_STREAM = vars(overrides_parser)["InputStream"]


def allow_any_text() -> None:
    """Widen Hydra's grammar for this process. What it read before, it reads the same.

    It has no way to write such a mapping key, not even in quotes, and a sweep parses each override
    again in every process. So its lexer is shown a letter in place of each such character, while
    the tokens keep the true text.
    """
    vars(overrides_parser)["InputStream"] = _stream


def _stream(override: str) -> object:
    override = re.sub(f"(?s){_QUOTED_KEY}|{_QUOTED_VALUE}", _unquote_key, override)
    shown = re.sub(f"(?s)({_QUOTED_VALUE})|{_FOREIGN}", lambda found: found[1] or "x", override)
    stream = _INPUT_STREAM(shown)
    stream.strdata = override
    return stream


def _unquote_key(found: re.Match[str]) -> str:
    if found[1] is None:
        return found[0]
    key = re.sub(r"""\\([\\'"])""", r"\1", found[1][1:-1])
    return re.sub(r"[\\()\[\]{}:=, \t]", r"\\\g<0>", key)
