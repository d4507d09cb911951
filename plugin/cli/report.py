"""usage: sparselight report FOLDER [FOLDER ...] [KEY=VALUE ...]

Ranks runs by their mean over seeds and folds. A folder is a sweep, a run, or a folder of those.
Writes results.csv, results.png, best.yaml, and the table as summary.csv, .md and .tex.

  output=FOLDER   where those go. By default the one FOLDER, or for several a folder named report
  metric=NAME     rank by this, such as val/accuracy. By default by what the runs monitored, or
                  if that differs in meaning between them, by a score that all share
  mode=max        or min: which end of it is the best
  columns=A,B     the settings and metrics to show, such as network,optimizer.lr,test/accuracy
  overwrite=true  also replace files of those names that are yours, or that you have edited
"""

import os
from collections.abc import Sequence
from pathlib import Path

from ..sweeps.report import write_report
from ..utils.errors import ConfigError
from .arguments import Arguments


def run(words: Sequence[str]) -> int:
    named = [word for word in words if os.path.isdir(word) or not (word[:1] == "-" or "=" in word)]
    arguments = Arguments(
        [w for w in words if w not in named], ("output", "metric", "mode", "columns", "overwrite")
    )
    if not named:
        raise ConfigError("expected a folder, as in: sparselight report runs/my_sweep")
    folders = [Path(word).expanduser() for word in named]
    output = folders[0] if len(folders) == 1 else Path("report")
    if arguments.text("output"):
        output = arguments.path("output")
    metric, mode = arguments.text("metric"), arguments.text("mode")
    print(
        write_report(
            folders, output, metric, mode, arguments.flag("overwrite"), arguments.listed("columns")
        )
    )
    return 0
