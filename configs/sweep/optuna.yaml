# @package _global_
defaults:
  - override /hydra/sweeper: optuna

hydra:
  mode: MULTIRUN
  sweeper:
    study_name: sparselight
    storage: sqlite:///${hydra.sweep.dir}/study.db
    direction: ${monitor.mode}imize
    n_trials: 20
    n_jobs: ${oc.select:hydra.launcher.n_jobs,1}
    max_failure_rate: 1.0  # a failed trial costs only itself
    params:
      optimizer.lr: tag(log, interval(0.001, 0.5))
