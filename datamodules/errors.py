"""Telling the user about their data."""

import logging


class DataError(ValueError):
    """Data, or a setting for it, that cannot be used. The message says where and why."""


def note(message: str) -> None:
    logging.getLogger("sparselight.data").warning(message)
