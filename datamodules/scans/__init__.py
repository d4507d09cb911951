"""Point clouds of any size, with a class or real targets for each point."""

from .data import ScanData

__all__ = ["ScanData"]
