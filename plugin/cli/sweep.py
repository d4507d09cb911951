"""`sparselight train -m`: driving Hydra's sweeper and launcher."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, OmegaConf

from ..runs.cluster import Cluster
from ..runs.process import usable_cores
from ..runs.settings import Settings
from ..runs.slurm import requeueing
from ..sweeps import folder as files
from ..sweeps import trials
from ..sweeps.lost_jobs import surviving_lost_jobs
from ..sweeps.report import read_trials, write_report
from ..sweeps.study import prepared_study
from ..utils.errors import ConfigError
from ..utils.ownership import Claim, claim
from .hydra_app import resolving, through_hydra
from .overrides import Command, quoted
from .placement import cluster_of, destination_of

_DECIDE_THE_RANKS = ("experiment", "trainer", "trainer.devices", "trainer.num_nodes")


def run_sweep(command: Command, config: DictConfig, words: Sequence[str]) -> int:
    cluster = _sweeping_processes(command, config)
    with ExitStack() as held:
        held.enter_context(requeueing(cluster.requeue_signal))
        if len(set(map(tuple, cluster.gather(list(words))))) > 1:
            raise ConfigError("the processes that share a sweep's trials need the same command")
        destination = held.enter_context(
            destination_of(command, config, files.SWEEP, words, cluster)
        )
        folder = destination.folder
        OmegaConf.set_readonly(config.hydra, False)
        config.hydra.sweep.dir = str(folder)
        with cluster.together():
            if cluster.is_first:
                own = held.enter_context(claim(folder, files.SWEEP))
                own.notes = destination.notes
                with resolving(command, config):
                    _reserve(own, config.hydra.sweeper)
        if not cluster.is_first:
            while trials.join_trial(cluster):
                pass
            return 0
        with _dismissing(cluster):
            _launch(command, config, folder)
        print(f"\n{write_report(folder)}")
        finished = [trial.record["status"] == "finished" for trial in read_trials(folder)]
    return 0 if (any if _is_study(config.hydra.sweeper) else all)(finished) else 1


def _sweeping_processes(command: Command, config: DictConfig) -> Cluster:
    """Under torchrun or srun, the first process sweeps and the others join each of its trials."""
    if not config.hydra.launcher._target_.endswith("BasicLauncher"):
        return Cluster()  # its trials run elsewhere, and find their own ranks
    swept = set(command.overrides) - set(command.fixed_overrides())
    if any(override.partition("=")[0].lstrip("+") in _DECIDE_THE_RANKS for override in swept):
        return cluster_of(command, config, devices="auto")
    return cluster_of(command, config)


def _is_study(sweeper: Any) -> bool:
    return "optuna" in sweeper._target_


def _reserve(own: Claim, sweeper: Any) -> None:
    with claim(own.folder, files.REPORT, wait=True) as report:
        report.check(files.report_files(own.folder))
    if not _is_study(sweeper):
        own.reserve([own.folder / files.GRID])
        return
    written, study = [own.folder / files.BEST_TRIAL], own.folder / files.STUDY
    if str(sweeper.storage).endswith(f"/{study}"):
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


def _launch(command: Command, config: DictConfig, folder: Path) -> None:
    runtime, fixed = config.hydra, command.fixed_overrides()
    slots = _slots(runtime.launcher)
    task = partial(_trial, command, fixed, folder, slots)
    with ExitStack() as held:
        more: list[str] | None = []
        if _is_study(runtime.sweeper):
            with resolving(command, config):
                more = held.enter_context(prepared_study(runtime, command.overrides, slots))
        lost = held.enter_context(surviving_lost_jobs(runtime.launcher._target_))
        if more is not None:
            through_hydra(command, task, f"hydra.sweep.dir={quoted(folder)}", *more)
    for overrides, cause in lost:
        varied = _varied(overrides, fixed)
        trials.record_loss(_composed(command, overrides, folder), varied, folder, cause)


def _slots(launcher: Any) -> int:
    """How many trials may share this machine; 0 if each has a machine to itself."""
    if "joblib" in launcher._target_:
        jobs: int = launcher.n_jobs
        return jobs if jobs > 0 else max(usable_cores() + 1 + jobs, 1)
    return usable_cores() if launcher._target_.endswith("LocalLauncher") else 0


def _varied(overrides: Sequence[str], fixed: Sequence[str]) -> dict[str, str]:
    fixed_keys = {override.partition("=")[0] for override in fixed}
    pairs = (override.partition("=") for override in overrides)
    return {
        key.lstrip("+"): value.strip("'\"")
        for key, _, value in pairs
        if key not in fixed_keys and not key.lstrip("+").startswith("hydra")
    }


def _composed(command: Command, overrides: Sequence[str], sweep: Path) -> Settings | None:
    """A trial's settings, outside its job; None if they cannot be had there."""
    try:
        with command.explaining():
            config = command.compose([*overrides, f"hydra.sweep.dir={quoted(sweep)}"])
        with resolving(command, config):
            own = OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"])
            return command.settings(own, config.hydra.runtime, overrides)
    except ConfigError:
        return None


def _trial(
    command: Command, fixed: list[str], sweep: Path, slots: int, config: DictConfig
) -> float | None:
    hydra_config = HydraConfig.get()
    varied = _varied(hydra_config.overrides.task, fixed)
    try:
        settings = command.settings(config, hydra_config.runtime, hydra_config.overrides.task)
        cluster = trials.cluster_of_trial(settings, slots)
    except ConfigError as error:
        trials.record_loss(None, varied, sweep, str(error))
        return None
    return trials.run_trial(settings, varied, sweep, slots, cluster)
