"""The runs under some folders."""

import csv
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ..models.errors import check_version
from ..runs.config import Monitor, RunConfig
from ..runs.folder import files
from ..runs.folder.provenance import USUAL_HEADLINE, read_provenance
from ..runs.hydra_adapter import read_config
from ..utils.errors import ConfigError
from .comparing import RunData
from .folder import RECORD
from .records import FORMAT_VERSION, read_record


@dataclass(frozen=True)
class Run:
    """A trial or a single run.

    Attributes:
        name: its folder, from the one that was given.
        varied: what its sweep varied.
        metrics: empty unless it finished.
        config: None if it never began.
        finished_at: when its metrics were written, in seconds.
    """

    folder: Path
    name: str
    status: str
    error: str = ""
    seconds: float = 0.0
    varied: dict[str, str] = field(default_factory=dict)
    metrics: dict[str, float] = field(default_factory=dict)
    config: RunConfig | None = None
    monitor: Monitor | None = None
    headline: Sequence[str] = USUAL_HEADLINE
    data: RunData = field(default_factory=RunData)
    finished_at: float = 0.0


def read_runs(folders: Sequence[Path]) -> list[Run]:
    """Each folder is a run, a sweep, or a folder of those."""
    runs: dict[Path, Run] = {}
    for folder in folders:
        found = _run_folders(folder, depth=2)
        if not found:
            raise ConfigError(f"{folder} holds no trials or runs; give a sweep's or a run's folder")
        for path in found:
            name = path.relative_to(folder).as_posix() if len(folders) == 1 else path.as_posix()
            runs.setdefault(
                path.resolve(), _read_run(path, path.resolve().name if name == "." else name)
            )
    return list(runs.values())


def _run_folders(folder: Path, depth: int) -> list[Path]:
    trials = sorted(path.parent for path in folder.glob(f"*/{RECORD}"))
    if trials:
        return trials
    if (folder / RECORD).is_file() or files.is_run_config(folder / files.CONFIG):
        return [folder]
    inner = sorted(path for path in folder.glob("*") if path.is_dir()) if depth else []
    return [run for path in inner for run in _run_folders(path, depth - 1)]


def _read_run(folder: Path, name: str) -> Run:
    try:
        config = read_config(folder / files.CONFIG) if (folder / files.CONFIG).exists() else None
        record = read_record(folder)
        if record:
            check_version(folder / RECORD, record["format_version"], FORMAT_VERSION)
        has_metrics = (folder / files.METRICS).exists()
        status = record["status"] if record else "finished" if has_metrics else "unfinished"
        metrics = files.read_metrics(folder) if status == "finished" else {}
        monitor = None if config is None else config.monitor
        if record.get("monitor"):
            monitor = Monitor(**record["monitor"])
        return Run(
            folder,
            name,
            status,
            record.get("error", ""),
            record.get("seconds", metrics.get("seconds", 0.0)),
            record.get("varied", {}),
            metrics,
            config,
            monitor,
            read_provenance(folder / files.PROVENANCE).get("headline", USUAL_HEADLINE),
            RunData.read(folder, config) if config else RunData(),
            (folder / files.METRICS).stat().st_mtime if metrics else 0.0,
        )
    except (ValueError, TypeError, KeyError, OSError, csv.Error) as error:
        return Run(folder, name, "failed", f"unreadable: {' '.join(str(error).split())}")
