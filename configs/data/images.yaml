defaults: [files, _self_]

_target_: sparselight.datamodules.Images
dataset: null  # mnist, fashion_mnist or emnist_SPLIT
size: null
channels: null
threshold: 0.1  # null keeps the images dense
invert: null
pixel_range: null  # black and white of 16-bit and float images, such as [0, 4095]; by default those in use
transforms:
  shift: {_target_: sparselight.datamodules.transforms.Shift, voxels: 1.5}
