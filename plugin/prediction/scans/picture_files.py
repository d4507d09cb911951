"""The picture files of `predict`: one for each scan, or one of them all."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from sparselight.datamodules.core.errors import note
from sparselight.datamodules.core.samples import Array

from ...utils.errors import ConfigError
from ...utils.files import write_bytes
from ..destinations import Outputs, name_with, names_a_file
from ..predictor import Predictor
from .output_paths import OutputPath
from .picture_points import ShownPoints

_MOST_PLACES = 6  # in one picture


class _Place(NamedTuple):
    """Scans that lie near each other, with the `[2, 2]` least and greatest of their x and y."""

    names: list[str]
    box: Array
    outcomes: Array  # of their objects

    def is_near(self, other: "_Place") -> bool:
        """Whether the gap is small enough for one map to show both."""
        gap = np.maximum(self.box[0] - other.box[1], other.box[0] - self.box[1]).max()
        return bool(gap <= 3 * max(np.ptp(own.box, axis=0).max() for own in (self, other)))


class PictureFiles:
    """Draws the scans that have been written.

    Args:
        picture: a PNG file for all the scans, a folder for one of each, or None for no picture.
        output: the file or the folder of the `targets`.
    """

    def __init__(
        self,
        picture: Path | None,
        predictor: Predictor,
        targets: Mapping[Path, OutputPath],
        output: Path,
        outputs: Outputs,
        on_written: Callable[[Path], object],
    ) -> None:
        self._predictor, self._outputs, self._on_written = predictor, outputs, on_written
        self._total, self._places, self._all = len(targets), list[_Place](), ShownPoints()
        self._has_scans = False
        self.overview: Path | None = None
        self.paths: dict[Path, Path] = {}
        if picture is None:
            return
        if not predictor.classes:
            raise ConfigError("picture= is for a model that gives each point a class")
        if names_a_file(picture):
            if picture.suffix.lower() != ".png":
                raise ConfigError(f"picture must be a .png file or a folder, got {picture}")
            self.overview = picture
            return
        for file, (path, _) in targets.items():
            folder = picture if path == output else picture / path.parent.relative_to(output)
            self.paths[file] = folder / name_with(path.name, ".png")

    def check(self) -> None:
        for path in [self.overview] if self.overview else self.paths.values():
            self._outputs.check(path)

    def empty_points(self) -> ShownPoints | None:
        """Give what collects one scan's points, if pictures are wanted."""
        return ShownPoints() if self.overview or self.paths else None

    def add(self, file: Path, shown: ShownPoints | None) -> None:
        if shown is not None:
            shown.compare_objects()
        if shown is not None and self.overview:
            self._all.join(shown)
            self._add_place(file.name, shown)
            self._has_scans = True
        elif shown is not None:
            self._draw(self.paths[file], [(shown, file.name)])

    def finish(self) -> None:
        """Draw the overview. Places far apart would be dots on one map, so each gets its own."""
        if not (self.overview and self._has_scans):
            return
        panels = []
        largest = sorted(self._places, key=lambda own: -len(own.names))[:_MOST_PLACES]
        for names, box, outcomes in largest:
            title = names[0] if len(names) == 1 else f"{len(names):,} scans"
            title += f" (of {self._total:,} files)" if len(names) < self._total else ""
            shown = self._all.within(box)
            shown.outcomes = outcomes
            panels.append((shown, title))
        self._draw(self.overview, panels or [(self._all, "The scans")])

    def _add_place(self, name: str, shown: ShownPoints) -> None:
        from ...utils.point_drawing import near_middle  # it loads Matplotlib

        if len(shown.points) == 0:
            return
        flat = shown.points[near_middle(shown.points), :2]
        place = _Place([name], np.array([flat.min(axis=0), flat.max(axis=0)]), shown.outcomes)
        while near := [other for other in self._places if other.is_near(place)]:
            self._places = [other for other in self._places if not other.is_near(place)]
            corners = np.concatenate([own.box for own in (*near, place)])
            names = [name for own in (*near, place) for name in own.names]
            outcomes = np.sum([own.outcomes for own in (*near, place)], axis=0)
            place = _Place(names, np.array([corners.min(axis=0), corners.max(axis=0)]), outcomes)
        self._places.append(place)

    def _draw(self, path: Path, panels: Sequence[tuple[ShownPoints, str]]) -> None:
        if self._outputs.skips(path):
            note(f"Skipping {path}, which exists")
            return
        # Matplotlib takes a while to load, and most calls draw nothing.
        from ...utils.figures import as_png, class_colours, stacked
        from .picture import draw_scan

        classes = self._predictor.classes or []
        palette = class_colours(classes, getattr(self._predictor.data, "label_map", None))
        pictures = [as_png(draw_scan(shown, classes, palette, title)) for shown, title in panels]
        write_bytes(path, stacked(pictures), overwrite=self._outputs.overwrite)
        self._on_written(path)
