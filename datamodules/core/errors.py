"""Telling the user about their data."""

import logging
from typing import Any

from tqdm import tqdm

from sparselight.utils.errors import DataError

__all__ = ["DataError", "note"]


def note(message: str) -> None:
    logging.getLogger("sparselight.data").warning(message)


def point_progress(words: str, total: int) -> Any:
    """A bar that shows only if the work takes a while, and then vanishes."""
    return tqdm(desc=words, total=total, unit=" points", unit_scale=True, delay=1, leave=False)
