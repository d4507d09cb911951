"""One trial of a sweep: its processes, its share of the machine, and its outcome."""

import math
import os
import re
import signal
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch
import yaml
from filelock import Timeout

from ..runs.cluster.destination import Destination
from ..runs.cluster.process import cores_each, death_by, run_in_processes
from ..runs.cluster.ranks import Cluster, find_cluster, uses_gpus
from ..runs.config import RunConfig
from ..runs.folder import files
from ..utils.errors import ConfigError
from ..utils.ownership import claim, lock_in
from .folder import RECORD
from .identity import defaults_left_out, trial_folder
from .inputs import CurrentInputs, UnreadableInput, starting_digests
from .records import read_record, write_record

LOG = "train.log"


def cluster_of_trial(config: RunConfig, slots: int) -> Cluster:
    cluster = find_cluster(config.trainer, config.project)
    if slots and cluster.size > 1:
        raise ConfigError(
            "parallel trials start their own ranks; run the sweep without torchrun or srun"
        )
    return cluster


def run_trial(
    config: RunConfig,
    varied: Mapping[str, str],
    sweep: Path,
    slots: int,
    cluster: Cluster,
    inputs: CurrentInputs,
) -> float | None:
    """The monitored metric, or None if the trial failed.

    A finished trial is not run again, unless its files have changed. At most `slots` trials
    share this machine. With 0, a trial has it to itself.
    """
    if not cluster.is_first:  # one of several tasks that a launcher started for this trial
        join_trial(cluster)
        return None
    if cluster.ranks_to_start > 1:
        slots = min(slots, cores_each(cluster.ranks_to_start))
    folder, metric = trial_folder(sweep, varied, config), config.monitor.metric
    with lock_in(folder, "trial"):
        try:
            if read_record(folder) and inputs.have_changed(folder, config):
                print(f"Changed   {folder.name}  its earlier results are in {_set_aside(folder)}")
        except UnreadableInput as error:  # it goes on from its checkpoint once the files are back
            cluster.share({})
            _conclude(folder, varied, str(error))
            return None
        if read_record(folder).get("status") == "finished":
            cluster.share({})
            return files.read_metrics(folder)[metric]
        facts: dict[str, Any] = {
            "monitor": asdict(config.monitor),
            "without": defaults_left_out(config),
        }
        facts["start"] = starting_digests(config)
        config = replace(config, resume=str(folder))
        with _slot(sweep, slots) as slot, (folder / LOG).open("ab") as log:
            write_record(folder, varied, "unfinished", **facts)
            print(f"Started   {folder.name}", flush=True)
            started, log_start = time.perf_counter(), log.tell()
            cluster.share({"config": yaml.safe_dump(config.to_plain(), sort_keys=False)})
            share = _share(config, slot, slots, cluster.ranks_to_start)
            status = run_in_processes(config, Destination(folder, {}), cluster, share, log)
        failure = _failure(folder, status, metric, log_start)
        _conclude(folder, varied, failure, seconds=time.perf_counter() - started)
        return None if failure else files.read_metrics(folder)[metric]


def join_trial(cluster: Cluster) -> bool:
    """Take part in the trial that the first process runs next. False if it says there is none."""
    plan = cluster.share(None)
    if plan:
        config = RunConfig.of(yaml.safe_load(plan["config"]))
        destination = Destination(Path(str(config.resume)), {})
        run_in_processes(config, destination, cluster_of_trial(config, 0), {})
    return plan is not None


def dismiss(cluster: Cluster) -> None:
    cluster.share(None)


def record_loss(
    config: RunConfig | None, varied: Mapping[str, str], sweep: Path, cause: str
) -> None:
    """Mark as failed a trial that could not say so itself, unless it had finished."""
    folder = trial_folder(sweep, varied, config)
    with lock_in(folder, "trial"):
        if read_record(folder).get("status") != "finished":
            _conclude(folder, varied, cause)


def _set_aside(folder: Path) -> Path:
    """Move what a trial wrote into a new `earlier-N` in its folder. A user's files stay."""
    with claim(folder, files.RUN) as own:
        own.own.update(folder / name for name in (RECORD, LOG))
        own.own.update(own.edited)  # the new run would be refused over them
        return own.set_aside()[folder / RECORD].parent


def _conclude(folder: Path, varied: Mapping[str, str], error: str, **facts: float) -> None:
    outcome = "failed" if error else "finished"
    write_record(folder, varied, outcome, error=error, **facts)
    print(f"{outcome.title():9} {folder.name}  {error}".rstrip(), flush=True)


def _failure(folder: Path, status: int, metric: str, log_start: int) -> str:
    if status < 0:
        return death_by(status)
    if status - 128 in (signal.SIGINT, signal.SIGTERM):
        return f"stopped by {signal.Signals(status - 128).name}"
    if status or not (folder / files.METRICS).exists():
        # Earlier attempts' errors are in the same log.
        text = (folder / LOG).read_bytes()[log_start:].decode(errors="replace")
        lines = [line.strip() for line in re.split(r"[\r\n]", text)]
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
                held = lock_in(sweep, f"slot-{slot}").acquire(blocking=False)
            except Timeout:
                continue
            with held:
                yield slot
            return
        time.sleep(0.5)


def _share(config: RunConfig, slot: int, slots: int, ranks: int) -> dict[str, str]:
    if not slots:
        return {}
    threads = str(cores_each(slots * ranks))
    environment = {"OMP_NUM_THREADS": threads, "MKL_NUM_THREADS": threads}
    if uses_gpus(config.trainer):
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
