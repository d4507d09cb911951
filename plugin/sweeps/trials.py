"""One trial of a sweep: its folder, its share of the machine, and its record."""

import hashlib
import json
import math
import os
import re
import signal
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock, Timeout

from ..runs import folder as files
from ..runs.process import cores_each, local_ranks, run_apart, uses_gpus
from ..runs.settings import Settings, to_yaml
from ..utils.files import write_bytes

FORMAT_VERSION = 1
RECORD = "trial.json"
LOG = "train.log"


def trial_name(varied: Mapping[str, str], identity: str) -> str:
    """Readable, and the same for the same settings however the sweep is ordered or extended."""
    parts = (
        f"{key.rpartition('.')[2] if key[-1].isalpha() else key}-{short(value)}"
        for key, value in varied.items()
    )
    words = re.sub(r"[^A-Za-z0-9._-]+", "_", "_".join(parts))[:100].strip("._")
    return f"{words or 'trial'}_{hashlib.sha256(identity.encode()).hexdigest()[:6]}"


def short(value: str) -> str:
    return f"{float(value):.4g}" if re.fullmatch(r"-?\d*\.\d{5,}(e-?\d+)?", value) else value


def run_trial(
    settings: Settings, varied: Mapping[str, str], sweep: Path, slots: int
) -> float | None:
    """The monitored metric, or None if the trial failed. A finished trial is not run again.

    At most `slots` trials share this machine. With 0, a trial has it to itself.
    """
    if (ranks := local_ranks(settings)) > 1:
        slots = min(slots, cores_each(ranks))
    folder = sweep / trial_name(varied, to_yaml(settings))
    folder.mkdir(parents=True, exist_ok=True)
    settings = settings | {"resume": str(folder)}
    if int(os.environ.get("SLURM_PROCID", 0)):  # one of several tasks that make up the trial
        run_apart(settings, folder, {})
        return None
    with FileLock(folder / ".lock"):
        if read_record(folder).get("status") != "finished":
            with _slot(sweep, slots) as slot, (folder / LOG).open("ab") as log:
                write_record(folder, varied, settings["monitor"], "unfinished")
                print(f"Started   {folder.name}", flush=True)
                started = time.perf_counter()
                status = run_apart(settings, folder, _share(settings, slot, slots), log)
            error = _failure(folder, status, settings["monitor"]["metric"])
            outcome = "failed" if error else "finished"
            write_record(
                folder, varied, settings["monitor"], outcome, error, time.perf_counter() - started
            )
            print(f"{outcome.title():9} {folder.name}  {error}".rstrip(), flush=True)
            if error:
                return None
    return files.read_metrics(folder)[settings["monitor"]["metric"]]


def read_record(folder: Path) -> dict[str, Any]:
    path = folder / RECORD
    return dict(json.loads(path.read_bytes())) if path.exists() else {}


def write_record(
    folder: Path,
    varied: Mapping[str, str],
    monitor: Any,
    status: str,
    error: str = "",
    seconds: float = 0.0,
) -> None:
    record = {"format_version": FORMAT_VERSION, "varied": varied, "monitor": monitor}
    record |= {"status": status, "error": error, "seconds": seconds}
    write_bytes(folder / RECORD, json.dumps(record, indent=2).encode())


def _failure(folder: Path, status: int, metric: str) -> str:
    if status < 0:
        return f"killed by {signal.Signals(-status).name}"
    if status or not (folder / files.METRICS).exists():
        lines = [
            line.strip()
            for line in re.split(r"[\r\n]", (folder / LOG).read_text("utf-8", "replace"))
        ]
        errors = (
            line
            for line in reversed(lines)
            if re.search(r"(^|\]|\b)(error|\w*(Error|Exception)):", line)
        )
        return re.sub(r".*?\berror: ", "", next(errors, f"exit status {status}"), count=1)[:300]
    value = files.read_metrics(folder).get(metric)
    return (
        ""
        if value is not None and math.isfinite(value)
        else f"{metric} is {'missing' if value is None else value}"
    )


@contextmanager
def _slot(sweep: Path, slots: int) -> Iterator[int]:
    """Wait for one of the machine's `slots` shares. The system frees a killed holder's lock."""
    if not slots:
        yield 0
        return
    while True:
        for slot in range(slots):
            try:
                held = FileLock(sweep / f".slot-{slot}").acquire(blocking=False)
            except Timeout:
                continue
            with held:
                yield slot
            return
        time.sleep(0.5)


def _share(settings: Settings, slot: int, slots: int) -> dict[str, str]:
    if not slots:
        return {}
    ranks = local_ranks(settings)
    threads = str(cores_each(slots * ranks))
    environment = {"OMP_NUM_THREADS": threads, "MKL_NUM_THREADS": threads}
    if uses_gpus(settings):
        count = torch.cuda.device_count()
        visible = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(count))))
        environment["CUDA_VISIBLE_DEVICES"] = ",".join(
            gpus_for(visible.split(","), slot, slots, ranks)
        )
    return environment


def gpus_for(gpus: Sequence[str], slot: int, slots: int, ranks: int) -> list[str]:
    """Each slot has its own GPUs while there are enough, and after that they are shared evenly."""
    each = min(max(len(gpus) // slots, ranks), len(gpus))
    return [gpus[(slot * each + index) % len(gpus)] for index in range(each)]
