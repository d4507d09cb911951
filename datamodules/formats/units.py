"""Units of length."""

import math
from typing import Any

from ..core.errors import DataError

METRES_IN = {
    "metre": 1.0,
    "centimetre": 0.01,
    "millimetre": 0.001,
    "foot": 0.3048,
    "us_survey_foot": 1200 / 3937,
}
_SPELLINGS = {
    "metre": "m meter meters metres",
    "centimetre": "cm",
    "millimetre": "mm",
    "foot": "ft feet",
    "us_survey_foot": "usft ftus us_ft foot_us us_survey_feet",
}


def metres_in(unit: str) -> float | None:
    """Return the length in metres of a unit such as `ft`, or None if it is unknown."""
    word = "_".join(unit.lower().replace("-", " ").split())
    names = (name for name, others in _SPELLINGS.items() if word in (name, *others.split()))
    return METRES_IN.get(next(names, ""))


def length_of(key: str, unit: Any) -> float:
    """Convert the setting `key`, a unit's name or length, to metres."""
    metres = metres_in(unit) if isinstance(unit, str) else unit
    if not isinstance(metres, int | float) or isinstance(metres, bool) or not 0 < metres < math.inf:
        raise DataError(f"{key} must be {', '.join(METRES_IN)} or a length in metres, got {unit!r}")
    return float(metres)


def unit_setting(metres: float) -> str | float:
    """Return a unit's name if it has one, or else its length: the inverse of `length_of`."""
    return name if (name := unit_name(metres)) in METRES_IN else metres


def unit_name(metres: float) -> str:
    """The name of a unit, or its length in metres if it has none here."""
    names = (name for name, length in METRES_IN.items() if math.isclose(length, metres))
    return next(names, f"{metres:.12g}")
