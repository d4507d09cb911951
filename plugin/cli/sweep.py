"""`sparselight train -m`: driving Hydra's sweeper and launcher."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from ..runs.cluster.process import usable_cores
from ..runs.cluster.ranks import Cluster
from ..runs.cluster.slurm import requeueing
from ..runs.config import RunConfig
from ..runs.hydra_adapter import (
    Command,
    Composed,
    Job,
    Plugins,
    launch_trials,
    quoted,
    surviving_lost_jobs,
)
from ..runs.job_config import config_of
from ..sweeps import folder as files
from ..sweeps import trials
from ..sweeps.comparing import defines
from ..sweeps.identity import trial_folder
from ..sweeps.inputs import CurrentInputs
from ..sweeps.report import write_report
from ..sweeps.results import read_runs
from ..sweeps.study import prepared_study
from ..utils.errors import ConfigError
from ..utils.ownership import Claim, claim
from .placement import cluster_of, destination_of

_DECIDE_THE_RANKS = ("experiment", "trainer", "trainer.devices", "trainer.num_nodes")


def run_sweep(composed: Composed, words: Sequence[str]) -> int:
    cluster = _sweeping_processes(composed)
    with ExitStack() as held:
        held.enter_context(requeueing(cluster.requeue_signal))
        if len(set(map(tuple, cluster.gather(list(words))))) > 1:
            raise ConfigError("the processes that share a sweep's trials need the same command")
        destination = held.enter_context(destination_of(composed, files.SWEEP, words, cluster))
        folder = destination.folder
        with cluster.together():
            plugins = composed.plugins(folder)
            if _is_study(plugins.sweeper):
                _check_objective(composed.command, plugins.sweeper, folder)
            if cluster.is_first:
                own = held.enter_context(claim(folder, files.SWEEP))
                own.notes = destination.notes
                _reserve(own, plugins.sweeper)
        if not cluster.is_first:
            while trials.join_trial(cluster):
                pass
            return 0
        with _dismissing(cluster):
            _launch(composed.command, plugins, folder)
        print(f"\n{write_report([folder], folder)}")
        finished = [run.status == "finished" for run in read_runs([folder])]
    return 0 if (any if _is_study(plugins.sweeper) else all)(finished) else 1


def _sweeping_processes(composed: Composed) -> Cluster:
    """Under torchrun or srun, the first process sweeps and the others join each of its trials."""
    if not composed.launcher.endswith("BasicLauncher"):
        return Cluster()  # its trials run elsewhere, and find their own ranks
    swept = set(composed.command.overrides) - set(composed.command.fixed_overrides())
    if any(override.partition("=")[0].lstrip("+") in _DECIDE_THE_RANKS for override in swept):
        return cluster_of(composed, devices="auto")
    return cluster_of(composed)


def _is_study(sweeper: dict[str, Any]) -> bool:
    return "optuna" in sweeper["_target_"]


def _check_objective(command: Command, sweeper: dict[str, Any], sweep: Path) -> None:
    """Refuse a study that would look for the setting which merely makes its metric the smallest."""
    fixed = command.fixed_overrides()
    config = _config_outside_job(command, fixed, sweep)
    searched = _varied([*command.overrides, *(sweeper.get("params") or ())], fixed)
    for key in searched:
        if config and defines(key, config.monitor.metric):
            raise ConfigError(
                f"{key} changes what {config.monitor.metric} measures, so a study cannot compare "
                "its values by that; add a score that they share, such as "
                "monitor.metric=val/accuracy monitor.mode=max"
            )


def _reserve(own: Claim, sweeper: dict[str, Any]) -> None:
    with claim(own.folder, files.REPORT, wait=True) as report:
        report.check(files.report_files(own.folder))
    if not _is_study(sweeper):
        own.reserve([own.folder / files.GRID])
        return
    written, study = [own.folder / files.BEST_TRIAL], own.folder / files.STUDY
    if str(sweeper["storage"]).endswith(f"/{study}"):
        written.append(study)
        if study in own.edited:  # a viewer may have added to it, and so do we
            own.own.add(study)
    own.reserve(written)


@contextmanager
def _dismissing(cluster: Cluster) -> Iterator[None]:
    """Tell the other processes when no more trials will come. A signal reaches them by itself."""
    try:
        yield
    except Exception:
        trials.dismiss(cluster)
        raise
    trials.dismiss(cluster)


def _launch(command: Command, plugins: Plugins, folder: Path) -> None:
    fixed, slots = command.fixed_overrides(), _slots(plugins.launcher)
    inputs = CurrentInputs()
    with ExitStack() as held:
        more: list[str] | None = []
        if _is_study(plugins.sweeper):
            is_outdated = partial(_is_outdated, command, fixed, folder, inputs)
            more = held.enter_context(
                prepared_study(plugins, command.overrides, slots, is_outdated)
            )
        lost = held.enter_context(surviving_lost_jobs(plugins.launcher["_target_"]))
        if more is not None:
            trial = partial(_trial, command, fixed, folder, slots, inputs)
            launch_trials(command, folder, trial, *more)
    for overrides, cause in lost:
        varied = _varied(overrides, fixed)
        trials.record_loss(_config_outside_job(command, overrides, folder), varied, folder, cause)


def _slots(launcher: dict[str, Any]) -> int:
    """How many trials may share this machine; 0 if each has a machine to itself."""
    if "joblib" in launcher["_target_"]:
        jobs: int = launcher["n_jobs"]
        return jobs if jobs > 0 else max(usable_cores() + 1 + jobs, 1)
    return usable_cores() if launcher["_target_"].endswith("LocalLauncher") else 0


def _varied(overrides: Sequence[str], fixed: Sequence[str]) -> dict[str, str]:
    fixed_keys = {override.partition("=")[0] for override in fixed}
    pairs = (override.partition("=") for override in overrides)
    return {
        key.lstrip("+"): value.strip("'\"")
        for key, _, value in pairs
        if key not in fixed_keys and not key.lstrip("+").startswith("hydra")
    }


def _config_outside_job(
    command: Command, overrides: Sequence[str], sweep: Path
) -> RunConfig | None:
    """None if it cannot be had there."""
    try:
        with Composed(command, [*overrides, f"hydra.sweep.dir={quoted(sweep)}"]).job() as job:
            return config_of(command, job)
    except ConfigError:
        return None


def _is_outdated(
    command: Command, fixed: list[str], sweep: Path, inputs: CurrentInputs, searched: list[str]
) -> bool:
    config = _config_outside_job(command, [*fixed, *searched], sweep)
    if config is None:
        return False
    return inputs.have_changed(trial_folder(sweep, _varied(searched, fixed), config), config)


def _trial(
    command: Command, fixed: list[str], sweep: Path, slots: int, inputs: CurrentInputs, job: Job
) -> float | None:
    varied = _varied(job.overrides, fixed)
    try:
        config = config_of(command, job)
        cluster = trials.cluster_of_trial(config, slots)
    except ConfigError as error:
        trials.record_loss(None, varied, sweep, str(error))
        return None
    return trials.run_trial(config, varied, sweep, slots, cluster, inputs)
