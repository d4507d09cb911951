# @package _global_
# A recipe for any folder of classified scans. It is made to carry over to other sensors and terrain.
defaults:
  - override /data: scans
  - override /network: unet
  - override /task: segmentation
  - override /optimizer: adamw

data:
  features: auto
  any_sensor: true
  encoder:
    _target_: sparselight.datamodules.ScanEncoder
    voxel_size: auto
    heights: []  # on slopes they mislead more than they help
  val_fraction: 0.15
  transforms:
    thin: {_target_: sparselight.datamodules.transforms.Thin, least: 0.12, probability: 0.7}
    single_returns: {_target_: sparselight.datamodules.transforms.SingleReturns, probability: 0.3}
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
    tilt: {_target_: sparselight.datamodules.transforms.Tilt, slope: 1.5, probability: 0.3}
    terrain: {_target_: sparselight.datamodules.transforms.Terrain, probability: 0.25}
task:
  loss: [cross_entropy, lovasz]
network:
  widths: [16, 32, 48, 64, 80]
  depth: 1
optimizer:
  lr: 0.015
  weight_decay: 0.05
trainer:
  max_epochs: 64
