_target_: sparselight.datamodules.Pendigits
batch_size: 100
num_workers: 0
val_fraction: 0.1
split_seed: 0
encoder:
  _target_: sparselight.datamodules.StrokeEncoder
  size: 31
  extent: 22
transforms:
  rotate: {_target_: sparselight.datamodules.transforms.Rotate, degrees: 15}
  shear: {_target_: sparselight.datamodules.transforms.Shear, amount: 0.2}
  scale: {_target_: sparselight.datamodules.transforms.Scale, amount: 0.2, per_axis: true}
  jitter: {_target_: sparselight.datamodules.transforms.Jitter, voxels: 1.2}
  shift: {_target_: sparselight.datamodules.transforms.Shift, voxels: 2}
