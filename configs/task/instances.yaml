# @package _global_
task:
  _target_: sparselight.tasks.InstanceSegmentation
  things: null  # if the data has classes, those that have objects, such as [tree, pole]
  grouping: {cell: null, merge: null, min_points: null}  # what is null is chosen in validation
  label_smoothing: 0.0
  class_weights: null  # a list, or balanced
  loss: null  # of the classes, as for segmentation
  metrics: null  # more torchmetrics of the classes
  heads:
    offset: {weight: 4.0}

monitor: {metric: val/panoptic_quality, mode: max}
