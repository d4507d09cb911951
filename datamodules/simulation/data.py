"""A kind of data whose scans are made up, and need no download."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock
from tqdm import tqdm

from sparselight.ops.common.geometry import whole_number
from sparselight.utils.containers import with_plain_arguments
from sparselight.utils.files import digest_of, writing

from ..core import relief
from ..core.errors import DataError
from ..core.registries import register_data
from ..formats.cloud import Cloud
from ..formats.meshes.ply import write_ply
from ..scans.data import ScanData, as_plain_scans
from ..sources.folder import Folder
from .land import BUILDING, GROUND, OTHER, VEGETATION, Land
from .lidar import scan
from .plants import grow_plants
from .town import build_town

_CODES = {"ground": GROUND, "vegetation": VEGETATION, "building": BUILDING, "other": OTHER}
_PULSES = 9000  # in a scan, unless that would take a side outside the next range
_SIDES = (40, 250)  # metres


@register_data("simulated")
class SimulatedData(ScanData):
    """Airborne scans of made-up towns, woods and quarries, on plains and steep hillsides.

    They are written into `cache_dir` once. Their points have coordinates in metres, and a
    `classification` with the LAS codes of ground, vegetation, building and other: 2, 5, 6 and 1.

    Args:
        count: how many scans.
        seed: another one gives other scans.
    """

    @with_plain_arguments
    def __init__(
        self,
        path: None = None,
        *,
        count: int = 200,
        seed: int = 0,
        label_map: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> None:
        if path is not None:
            raise DataError("simulated scans have no path; data.cache_dir says where they are kept")
        options["file_units"] = "metre"
        super().__init__(label_map=label_map or _CODES, **options)
        self.count, self.seed = whole_number("count", count), whole_number("seed", seed, least=0)
        code = digest_of([Path(relief.__file__), *sorted(Path(__file__).parent.glob("*.py"))])
        self.path: Path = self.cache_dir / "simulated" / f"{code[:8]}-{seed}-{count}"

    def require_path(self) -> None:
        """Do nothing, since `folder` writes the files."""

    @cached_property
    def folder(self) -> Folder:
        """The files, which are written if they are not there."""
        paths = {number: self.path / f"scan_{number}.ply" for number in range(self.count)}
        with FileLock(f"{self.path}.lock"):  # other runs wait for these same files
            missing = [number for number, path in paths.items() if not path.exists()]
            for number in tqdm(missing, "Simulating", unit="scan", delay=1, leave=False):
                with writing(paths[number]) as file:
                    write_ply(file, simulated_scan(self.seed, number), path=paths[number])
        return super().folder

    def encoding(self) -> dict[str, Any]:
        return as_plain_scans(super().encoding())


def simulated_scan(*seeds: int) -> Cloud:
    """Make up a landscape and scan it."""
    generator = np.random.default_rng(seeds)
    # Real training surveys lack sparse scans of hills most of all.
    density = relief.log_uniform(
        generator, *((0.12, 1.5) if generator.random() < 0.65 else (1.5, 25))
    )
    land = Land(float(np.clip((_PULSES / density) ** 0.5, *_SIDES)), generator)
    if land.side > 70 and generator.random() < 0.3:
        land.add_crossing(generator)
    if generator.random() < 0.8:
        build_town(land, generator)
    points, codes = scan(land, grow_plants(land, generator), density, generator)
    return Cloud(points.astype(np.float32), {"classification": codes.astype(np.uint8)})
