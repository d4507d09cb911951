# @package _global_
# A recipe for any folder of scans whose objects are numbered in the field data.instance.
defaults:
  - override /data: scans
  - override /network: unet
  - override /task: instances
  - override /optimizer: adamw

data:
  features: auto
  any_sensor: true
  encoder:
    _target_: sparselight.datamodules.ScanEncoder
    voxel_size: auto
    heights: []  # no axis need be upright
  val_fraction: 0.15
  transforms:
    scale: {amount: 0.2}
    thin: {_target_: sparselight.datamodules.transforms.Thin, least: 0.1, probability: 0.5}
    jitter_features:
      _target_: sparselight.datamodules.transforms.JitterFeatures
      features: [intensity, colour]
    drop_intensity:
      _target_: sparselight.datamodules.transforms.DropFeatures
      features: intensity
      probability: 0.3
    drop_colour:
      _target_: sparselight.datamodules.transforms.DropFeatures
      features: colour
      probability: 0.3
network:
  widths: [16, 32, 48, 64, 80]
  depth: 1
optimizer:
  lr: 0.012
  weight_decay: 0.1
trainer:
  max_epochs: 112
  check_val_every_n_epoch: 7
