"""Fitting Hydra's Optuna sweeper to the launcher and the sampler, and resuming its study."""

import logging
import random
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from ..runs.hydra_adapter import Plugins
from ..utils.errors import ConfigError

IsOutdated = Callable[[list[str]], bool]

_PACKAGED_SEARCH = ("optimizer.lr", "tag(log, interval(0.001, 0.5))")
_PACKAGED_GRID = "choice(0.001, 0.01, 0.1, 0.5)"
# The sweeper raises these at its end: if all trials failed, or if the last of a grid did.
_HARMLESS = "No trials are|does not exist|`Study.stop` is supposed"


@contextmanager
def prepared_study(
    plugins: Plugins, given: Sequence[str], slots: int, is_outdated: IsOutdated
) -> Iterator[list[str] | None]:
    """More overrides for the sweep inside, or None if the study has no trial left to run.

    Args:
        plugins: the settings of Hydra's sweeper.
        given: the user's overrides.
        slots: how many trials run at once on this machine.
        is_outdated: whether the files of the trial with these overrides have changed since it ran.
    """
    import optuna

    optuna.logging.set_verbosity(logging.WARNING)
    sweeper, keys = plugins.sweeper, [override.partition("=")[0].lstrip("+") for override in given]
    if sweeper["sampler"]["_target_"].endswith("GridSampler"):
        overrides: list[str] | None = _grid_overrides(sweeper, keys)
    else:
        seed = sweeper["sampler"].get("seed")
        is_packaged = plugins.choice == "optuna"
        if (
            is_packaged
            and "seed" in sweeper["sampler"]
            and "hydra.sweeper.sampler.seed" not in keys
        ):
            seed = seed or 0  # not in the packaged file, since the grid sampler has no such key
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
            overrides = _resume_overrides(sweeper, seed, is_outdated)
    if overrides is not None and sweeper["n_jobs"] < 1:  # joblib's way to count back from the cores
        overrides.append(f"hydra.sweeper.n_jobs={max(slots, 1)}")
    try:
        yield overrides
    except (ValueError, RuntimeError) as error:
        if "GridSampler only supports" in str(error):
            raise ConfigError(
                "the grid sampler needs choice(...) or range(...) for every key, not an interval"
            ) from error
        if isinstance(error, ConfigError) or not re.search(_HARMLESS, str(error)):
            raise


def _grid_overrides(sweeper: dict[str, Any], keys: Sequence[str]) -> list[str]:
    """The sampler cannot take up an interrupted trial, so the grid is walked again each time.

    Finished trials are found by their folders, as in any grid.
    """
    random.seed(0)  # the sampler draws its order from here
    searched = [
        f"{key}={_PACKAGED_GRID if (key, values) == _PACKAGED_SEARCH else values}"
        for key, values in (sweeper["params"] or {}).items()
        if key.lstrip("+") not in keys
    ]
    return ["hydra.sweeper.storage=null", "hydra.sweeper.params=null", *searched]


def _resume_overrides(
    sweeper: dict[str, Any], seed: int | None, is_outdated: IsOutdated
) -> list[str] | None:
    """Overrides that run only what is left of the study's `n_trials`; None if nothing is."""
    from optuna.trial import TrialState

    left, drawn = sweeper["n_trials"], 0
    if sweeper["storage"]:
        study = _open_study(sweeper)
        for trial in study.get_trials(states=(TrialState.RUNNING,)):
            study.tell(trial.number, state=TrialState.PRUNED)
            study.enqueue_trial(trial.params)  # the same settings find the same folder, and resume
        study = _without_outdated(study, sweeper, is_outdated)
        left -= len(study.get_trials(states=(TrialState.COMPLETE, TrialState.FAIL)))
        drawn = len(study.trials)
    if left <= 0:
        return None
    overrides = [f"hydra.sweeper.n_trials={left}"]
    if seed is not None:  # moved on, or a resumed study would draw the same again
        overrides.append(f"hydra.sweeper.sampler.seed={seed + drawn}")
    return overrides


def _open_study(sweeper: dict[str, Any]) -> Any:
    import optuna

    settings = {key: sweeper[key] for key in ("storage", "study_name", "direction")}
    return optuna.create_study(**settings, load_if_exists=True)


def _without_outdated(study: Any, sweeper: dict[str, Any], is_outdated: IsOutdated) -> Any:
    """Queue the trials whose files have changed again. Their scores must not guide the sampler."""
    import optuna

    outdated = {
        trial.number: trial.params
        for trial in study.get_trials(states=(optuna.trial.TrialState.COMPLETE,))
        if is_outdated([f"{key}={value}" for key, value in trial.params.items()])
    }
    if not outdated:
        return study
    # Optuna cannot change a finished trial, so the study is made again without them.
    kept = [trial for trial in study.trials if trial.number not in outdated]
    optuna.delete_study(study_name=sweeper["study_name"], storage=sweeper["storage"])
    study = _open_study(sweeper)
    for trial in kept:
        study.add_trial(trial)
    for params in outdated.values():
        study.enqueue_trial(params)
    return study
