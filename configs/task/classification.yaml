# @package _global_
task:
  _target_: sparselight.tasks.Classification
  label_smoothing: 0.1
  class_weights: null  # a list, or balanced
  loss: null  # cross_entropy, or a list such as [cross_entropy, {type: lovasz, weight: 0.5}]
  metrics: null  # more torchmetrics, such as {f1: {type: F1Score, average: macro}}
  heads: null  # further outputs to learn, such as {height: {type: regression, weight: 0.5}}

# Under label smoothing the plain loss would favour an overconfident epoch from mid-schedule.
monitor: {metric: val/objective, mode: min}
