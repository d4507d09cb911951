"""Reading what a run wrote, and what the tests of runs have in common."""

import csv
import json
from pathlib import Path

QUICK = ["trainer.max_epochs=1", "~callbacks.confusion", "~callbacks.samples"]
STORED = Path(__file__).parent / "formats/folders-v1"


def metrics_of(folder):
    return json.loads(Path(folder, "metrics.json").read_text())


def rows(path):
    return list(csv.DictReader(Path(path).read_text().splitlines()))
