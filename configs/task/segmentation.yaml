# @package _global_
task:
  _target_: sparselight.tasks.Segmentation
  label_smoothing: 0.0
  class_weights: null

monitor: {metric: val/mean_iou, mode: max}
