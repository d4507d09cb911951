# @package _global_
task:
  _target_: sparselight.tasks.Segmentation
  label_smoothing: 0.0
  class_weights: null  # a list, or balanced
  loss: null  # cross_entropy, or a list such as [cross_entropy, {type: lovasz, weight: 0.5}]
  metrics: null  # more torchmetrics, such as {f1: {type: F1Score, average: macro}}
  heads: null  # further outputs to learn, such as {height: {type: regression, weight: 0.5}}

monitor: {metric: val/mean_iou, mode: max}
