# @package _global_
task:
  _target_: sparselight.tasks.Classification
  label_smoothing: 0.1
  class_weights: null

# Under label smoothing the plain loss would favour an overconfident epoch from mid-schedule.
monitor: {metric: val/objective, mode: min}
