defaults: [loading, _self_]

_target_: sparselight.datamodules.Pendigits
encoder:
  _target_: sparselight.datamodules.StrokeEncoder
  size: 21
  extent: 15
  stretch: true
transforms:
  rotate: {_target_: sparselight.datamodules.transforms.Rotate, degrees: 15}
  shear: {_target_: sparselight.datamodules.transforms.Shear, amount: 0.2}
  scale: {_target_: sparselight.datamodules.transforms.Scale, amount: 0.2, per_axis: true}
  jitter: {_target_: sparselight.datamodules.transforms.Jitter, voxels: 0.4}
  shift: {_target_: sparselight.datamodules.transforms.Shift, voxels: 2}
