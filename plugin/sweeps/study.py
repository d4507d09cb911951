"""Picking up an Optuna study where it stopped."""

import logging
from typing import Any


def resume_overrides(sweeper: Any) -> list[str] | None:
    """Overrides that run only what is left of the study's `n_trials`; None if nothing is."""
    import optuna
    from optuna.trial import TrialState

    optuna.logging.set_verbosity(logging.WARNING)
    if not sweeper.storage:
        return []
    direction = getattr(sweeper.direction, "name", sweeper.direction)
    study = optuna.create_study(
        storage=sweeper.storage,
        study_name=sweeper.study_name,
        direction=direction,
        load_if_exists=True,
    )
    for trial in study.get_trials(states=(TrialState.RUNNING,)):
        study.tell(trial.number, state=TrialState.PRUNED)
        study.enqueue_trial(trial.params)  # the same settings find the same folder, and resume
    left = sweeper.n_trials - len(study.get_trials(states=(TrialState.COMPLETE, TrialState.FAIL)))
    if left <= 0:
        return None
    overrides = [f"hydra.sweeper.n_trials={left}"]
    if study.trials and sweeper.sampler.get("seed") is not None:  # or it would draw the same again
        overrides.append(f"hydra.sweeper.sampler.seed={sweeper.sampler.seed + len(study.trials)}")
    return overrides
