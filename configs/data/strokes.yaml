defaults: [files, _self_]

_target_: sparselight.datamodules.Strokes
encoder:
  _target_: sparselight.datamodules.StrokeEncoder
  size: 47
  extent: 38
  stretch: false
transforms:
  rotate: {_target_: sparselight.datamodules.transforms.Rotate, degrees: 10}
  shear: {_target_: sparselight.datamodules.transforms.Shear, amount: 0.15}
  scale: {_target_: sparselight.datamodules.transforms.Scale, amount: 0.15, per_axis: true}
  shift: {_target_: sparselight.datamodules.transforms.Shift, voxels: 2}
