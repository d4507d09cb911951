"""The files at the top of a sweep's folder, and telling them from a user's."""

from pathlib import Path

from ..runs.folder.files import is_run_config
from ..utils.ownership import Writer

RECORD = "trial.json"  # in each trial's folder
# Hydra's sweepers write these.
GRID = "multirun.yaml"
STUDY = "study.db"
BEST_TRIAL = "optimization_results.yaml"
# The report's.
TABLE = "results.csv"
PLOT = "results.png"
BEST = "best.yaml"
SUMMARIES = ("summary.csv", "summary.md", "summary.tex")  # with a row for each group of runs

_SIGNS = {
    GRID: b"\nformat_version: ",
    STUDY: b"CREATE TABLE studies",
    BEST_TRIAL: b"name: optuna",
    TABLE: b"rank,trial,status,",
    PLOT: b"Matplotlib",
    **dict(
        zip(
            SUMMARIES,
            (b"rank,runs,finished,", b"sparselight report", b"sparselight report"),
            strict=True,
        )
    ),
}


def report_files(sweep: Path) -> list[Path]:
    return [sweep / name for name in (TABLE, PLOT, BEST)]


def _holds_trials(sweep: Path) -> bool:
    return any(sweep.glob(f"*/{RECORD}"))


def _unrecorded_sweep(sweep: Path) -> list[Path]:
    # Hydra writes the grid before the first trial, with our config in it.
    names = (GRID, STUDY, BEST_TRIAL) if _holds_trials(sweep) else (GRID,)
    return [sweep / name for name in names]


def _unrecorded_report(sweep: Path) -> list[Path]:
    has_table = (sweep / TABLE).is_file() and _looks_own(sweep / TABLE)
    return report_files(sweep) if has_table and _holds_trials(sweep) else []


def _looks_own(path: Path) -> bool:
    if path.name == BEST:
        return is_run_config(path)
    with path.open("rb") as file:
        start = file.read(2**20)
    return _SIGNS[path.name] in start and (path.name != GRID or start.startswith(b"hydra:"))


SWEEP = Writer("sweep", "choose another hydra.sweep.dir", _unrecorded_sweep, _looks_own)
REPORT = Writer(
    "report",
    "choose another folder, or run report with overwrite=true",
    _unrecorded_report,
    _looks_own,
)
