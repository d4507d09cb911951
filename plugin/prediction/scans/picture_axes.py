"""The coordinates that a picture of a scan has, and the names of its axes."""

from collections.abc import Mapping
from typing import Any

from sparselight.datamodules.core.samples import Array
from sparselight.datamodules.formats.units import unit_name
from sparselight.datamodules.reading.frames import Frame
from sparselight.datamodules.reading.scales import Scales

AxisNames = tuple[str, ...]

PLAIN_AXES = ("x", "y", "z")


def axis_names(frame: Frame) -> AxisNames:
    """Name the axes of `frame.points`, which are the file's own if those are level and upright.

    >>> axis_names(Frame((0.3048, 0.3048, 1.0), signs=(1, 1, -1)))
    ('x (foot)', 'y (foot)', '-z (metre)')
    """
    names = [f"{'-' * (sign < 0)}{axis}" for axis, sign in zip("xyz", frame.signs, strict=True)]
    if frame.anchor:
        names = ["east of {:g}°".format(*frame.anchor), "north of {1:g}°".format(*frame.anchor)]
        names.append("height")
    if not frame.metres:
        return tuple(names)
    units = (unit_name(length).replace("_", " ") for length in frame.metres)
    return tuple(f"{name} ({unit})" for name, unit in zip(names, units, strict=True))


def in_own_units(
    points: Array, scales: Scales, facts: Mapping[str, Any]
) -> tuple[Array, AxisNames]:
    """Take a sample's points back to the units of its file."""
    frame = Frame.from_json(facts["frame"])
    return frame.points(scales.written(points, facts)), axis_names(frame)
