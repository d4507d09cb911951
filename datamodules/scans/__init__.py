"""Point clouds of any size, with a class or other targets for each point."""

from .data import ScanData

__all__ = ["ScanData"]
