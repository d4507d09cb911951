"""The picture files of `predict`: one for each scan, or one of them all."""

from collections.abc import Callable, Mapping
from pathlib import Path

from sparselight.datamodules.errors import note

from ..utils.errors import ConfigError
from ..utils.files import write_bytes
from .places import Outputs, name_with, names_a_file
from .predictor import Predictor
from .scan_targets import Target
from .shown import ShownPoints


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
        targets: Mapping[Path, Target],
        output: Path,
        outputs: Outputs,
        on_written: Callable[[Path], object],
    ) -> None:
        self._predictor, self._outputs, self._on_written = predictor, outputs, on_written
        self._total, self._names, self._all = len(targets), list[str](), ShownPoints()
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
        if shown is not None and self.overview:
            self._all.join(shown)
            self._names.append(file.name)
        elif shown is not None:
            self._draw(self.paths[file], shown, file.name)

    def finish(self) -> None:
        if self.overview and (count := len(self._names)):
            title = self._names[0] if count == 1 else f"{count:,} scans"
            title += f" (of {self._total:,})" if count < self._total else ""
            self._draw(self.overview, self._all, title)

    def _draw(self, path: Path, shown: ShownPoints, title: str) -> None:
        if self._outputs.skips(path):
            note(f"Skipping {path}, which exists")
            return
        # Matplotlib takes a while to load, and most calls draw nothing.
        from ..utils.figures import as_png, class_colours
        from .scan_picture import draw_scan

        classes = self._predictor.classes or []
        palette = class_colours(classes, getattr(self._predictor.data, "label_map", None))
        picture = as_png(draw_scan(shown, classes, palette, title))
        write_bytes(path, picture, overwrite=self._outputs.overwrite)
        self._on_written(path)
