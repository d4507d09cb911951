defaults: [files, _self_]

_target_: sparselight.datamodules.Images
dataset: null  # mnist, fashion_mnist or emnist_SPLIT
size: null
channels: null
threshold: 0.1  # null keeps the images dense
invert: null
transforms:
  shift: {_target_: sparselight.datamodules.transforms.Shift, voxels: 1.5}
