"""usage: sparselight report FOLDER

Prints a sweep's ranked table, and writes its results.csv, results.png and best.yaml again.
"""

from collections.abc import Sequence
from pathlib import Path

from ..sweeps.report import write_report
from ..utils.errors import ConfigError


def run(words: Sequence[str]) -> int:
    if len(words) != 1:
        raise ConfigError("expected one folder, as in: sparselight report runs/my_sweep")
    print(write_report(Path(words[0])))
    return 0
