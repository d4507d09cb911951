# @package _global_
# For shapes whose classes are named CATEGORY_PART. It adds the ShapeNet part benchmark's means.
defaults: [segmentation, _self_]

task:
  _target_: sparselight.tasks.PartSegmentation
