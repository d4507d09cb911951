"""Point files whose coordinates are put into a frame as they are read."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ..formats.cloud import Cloud
from ..reading.frames import Frame, Framing
from .cloud_data import ARRAYS, CloudData


class FramedData(CloudData):
    """Clouds that are made local and upright by their coordinate reference system (CRS).

    Args:
        file_units: the unit of files that state none, or whose CRS cannot be understood, such as
            `foot`. Of a pair such as `[metre, foot]`, the second is for any z without a unit.
        crs: the CRS of such files, such as `EPSG:4326`. With False, no file is reprojected or
            refused for its CRS, and `file_units` holds for all.
    """

    def __init__(
        self,
        path: Any = None,
        *,
        file_units: str | float | Sequence[str | float] | None = None,
        crs: str | bool | None = None,
        **options: Any,
    ) -> None:
        super().__init__(path, **options)
        self.framing = Framing.given(file_units, crs)

    def parse_settings(self) -> Any:
        return self.framing, super().parse_settings()

    def encoding_settings(self) -> dict[str, Any]:
        return super().encoding_settings() | self.framing.settings

    def _frame_of(self, path: Path, cloud: Cloud) -> Frame:
        """Find a file's own frame. `cloud` may be only its first piece."""
        if path == ARRAYS:  # a user's arrays are as the network sees the training data
            return Frame()
        return self.framing.locate(path, cloud).frame

    def _framed(self, path: Path, cloud: Cloud, metres: float | None) -> Cloud:
        """Put a whole cloud into its frame, in a unit of so many `metres`, or in the file's."""
        cloud = self._frame_of(path, cloud).cloud(cloud)
        if cloud.metres is None or metres is None or set(cloud.metres) == {metres}:
            return cloud
        factors = np.divide(cloud.metres, metres)[: cloud.points.shape[1]]
        return replace(cloud, points=cloud.points * factors, metres=(metres, metres, metres))
