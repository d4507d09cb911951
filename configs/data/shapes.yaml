defaults: [files, _self_]

_target_: sparselight.datamodules.Shapes
batch_size: 32
surface_points: 16384
columns: null
layout: null  # such as {points: '{name}/models/model_normalized.obj'}
group: null  # the field that tells the samples of one file apart
features: []
feature_mean: null
feature_std: null
categories: null
units: metre  # what files that state their unit are converted to
file_units: null  # such as foot; what files are in that state no unit
crs: null  # such as EPSG:4326, for files that state none; false reprojects no file
encoder:
  _target_: sparselight.datamodules.ShapeEncoder
  size: 32
  extent: 26
transforms:
  scale: {_target_: sparselight.datamodules.transforms.Scale, amount: 0.1}
  shift: {_target_: sparselight.datamodules.transforms.Shift, voxels: 1.5}
