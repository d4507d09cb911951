"""Random landforms, as a height for each of some places on the ground.

Places are `[..., 2]` arrays around the origin. Lengths suit metres, or voxels of about a metre.
"""

import numpy as np
from numpy.random import Generator

from .samples import Array

_WAVES = 7
_WAVELENGTHS = (10, 300)


def log_uniform(generator: Generator, low: float, high: float) -> float:
    """Draw a number between two others, evenly in its logarithm."""
    return float(low * (high / low) ** generator.random())


def direction(generator: Generator) -> Array:
    """Draw a level vector of length 1."""
    angle = generator.uniform(0, 2 * np.pi)
    return np.array([np.cos(angle), np.sin(angle)], np.float32)


def wave(places: Array, generator: Generator, wavelength: float) -> Array:
    """Make a sine from -1 to 1 in a random direction."""
    along = places @ direction(generator) * (2 * np.pi / wavelength)
    heights: Array = np.sin(along + generator.uniform(0, 2 * np.pi))
    return heights


def hills(places: Array, generator: Generator, steepness: float) -> Array:
    """Add up waves whose slopes together are about `steepness`. Some have sharp creases."""
    heights = np.zeros(places.shape[:-1], np.float32)
    for _ in range(_WAVES):
        wavelength = log_uniform(generator, *_WAVELENGTHS)
        shape = wave(places, generator, wavelength)
        if generator.random() < 0.25:
            shape = np.abs(shape) * float(generator.choice([-1, 1]))
        # Erosion leaves short waves gentler than long ones.
        slope = steepness * generator.uniform(0, 1.4) * (wavelength / _WAVELENGTHS[1]) ** 0.3
        heights += shape * (slope * wavelength / (2 * np.pi))
    return heights


def beside_a_line(places: Array, generator: Generator, reach: float) -> Array:
    """Measure the signed distance from a winding line that passes within `reach` of the origin."""
    distances: Array = places @ direction(generator) - generator.uniform(-reach, reach)
    for low, high in ((60, 400), (10, 60)):
        wavelength = log_uniform(generator, low, high)
        distances += wave(places, generator, wavelength) * (wavelength * generator.uniform(0, 0.07))
    return distances


def ramp(distances: Array, width: float) -> Array:
    """Go from 0 to 1 as the distances go from 0 to `width`."""
    shares: Array = np.clip(distances / width, 0, 1)
    return shares


def step(places: Array, generator: Generator, reach: float, highest: float) -> Array:
    """Make a cliff, a bank, an embankment or a ditch along a winding line."""
    distances = beside_a_line(places, generator, reach)
    height = log_uniform(generator, highest / 12, highest)
    width = height * log_uniform(generator, 0.1, 3)
    if generator.random() < 0.4:  # it has two sides
        width = max(width, height * 0.7)
        distances = log_uniform(generator, 0.5, 15) + width - np.abs(distances)
    return ramp(distances, width) * (height * float(generator.choice([-1, 1])))
