"""Naming the config key that a user meant, in whichever section it lies."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from difflib import SequenceMatcher

from .errors import ConfigError
from .spelling import listed_choices

# What other programs call some of our keys.
_SYNONYMS = {
    "learning_rate": "lr",
    "gpus": "devices",
    "device": "accelerator",
    "model": "network",
    "dataset": "data",
    "data_dir": "path",
    **dict.fromkeys(("output", "output_dir", "out"), "dir"),
    **dict.fromkeys(("num_epochs", "n_epochs", "epoch", "epochs"), "max_epochs"),
}
_LEAST_LIKENESS = 0.72
_AS_LIKELY = 0.03  # a second key within this of the best is named too


class UnknownKeyError(ConfigError):
    """A dotted key that nothing takes. Its arguments are the key, and the keys that exist."""

    def __str__(self) -> str:
        return unknown_key(*self.args)


@contextmanager
def suggesting(keys: Callable[[], Iterable[str]]) -> Iterator[None]:
    """Let the message of an unknown key choose among these keys too."""
    try:
        yield
    except UnknownKeyError as error:
        key, known = error.args
        raise UnknownKeyError(key, [*known, *keys()]) from error.__cause__


def unknown_key(key: str, known: Iterable[str]) -> str:
    """Say that a key is unknown, and name the one that was meant, or else its few siblings.

    >>> unknown_key("epochs", ["seed", "trainer.max_epochs"])
    "unknown key 'epochs'; did you mean 'trainer.max_epochs'?"
    """
    others = sorted(set(known) - {key})
    if meant := meant_keys(key, others):
        return f"unknown key {key!r}; did you mean {' or '.join(map(repr, meant))}?"
    siblings = [other for other in others if other.rpartition(".")[0] == key.rpartition(".")[0]]
    return f"unknown key {key!r}{listed_choices(siblings)}"


def unknown_option(option: str, value: str, known: Sequence[str]) -> str:
    """Say how a setting that was typed as `--name value` is written here.

    >>> unknown_option("--epochs", "3", ["trainer.max_epochs"])
    "unknown option '--epochs'; did you mean trainer.max_epochs=3?"
    """
    key = option.lstrip("-").replace("-", "_")
    meant = [key] if key in known else meant_keys(key, known)
    value = value if re.fullmatch(r"[^-=][^=]*", value) else "VALUE"  # or it is the next setting
    advice = f"did you mean {meant[0]}={value}?" if meant else "write KEY=VALUE, and see --help"
    return f"unknown option {option!r}; {advice}"


def meant_keys(key: str, known: Iterable[str]) -> list[str]:
    """Give the one or two known keys that are most like `key`; none if no key is like it."""
    scores = {other: _likeness(key, other) for other in known if other != key}
    least = max([_LEAST_LIKENESS, *(score - _AS_LIKELY for score in scores.values())])
    return sorted((k for k in scores if scores[k] >= least), key=lambda k: (-scores[k], k))[:2]


def _likeness(key: str, other: str) -> float:
    """Compare the keys' last names. A little is added for a like section, or a short one."""
    section, _, name = key.lower().replace("-", "_").rpartition(".")
    other_section, _, other_name = other.lower().rpartition(".")
    score = SequenceMatcher(None, name, other_name).ratio()
    if other_name == _SYNONYMS.get(name):
        score = 1.05
    elif sorted(name) == sorted(other_name):  # letters were swapped
        score = max(score, 0.85)
    elif re.search(rf"(^|_){re.escape(name)}(_|$)", other_name):  # as `workers` in `num_workers`
        score = max(score, 0.8)
    nearness = SequenceMatcher(None, section, other_section).ratio() if section else 0
    return score + 0.12 * nearness**2 - 0.02 * other.count(".")
