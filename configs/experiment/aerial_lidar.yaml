# @package _global_
# Six tiles of IGN's Lidar HD; the manual's Results say where they are published.
defaults:
  - override /data: scans
  - override /network: unet
  - override /task: segmentation
  - override /optimizer: adamw

data:
  test: '*77060*'
  label_map: {ground: [2], vegetation: [3, 4, 5], building: [6]}
  features: [several_returns, last_return, number_of_returns, intensity]
  encoder:
    _target_: sparselight.datamodules.ScanEncoder
    voxel_size: [0.5, 0.5, 0.2]  # flat, to part the ground from low plants
  crop_size: 25.0
  crops_per_scan: 50
  val_fraction: 0.15
  transforms:
    thin: {_target_: sparselight.datamodules.transforms.Thin, least: 0.25, probability: 0.6}
    drop_intensity:
      _target_: sparselight.datamodules.transforms.DropFeatures
      features: intensity
      probability: 0.3
    jitter_features:
      _target_: sparselight.datamodules.transforms.JitterFeatures
      features: intensity
    tilt: {_target_: sparselight.datamodules.transforms.Tilt, slope: 0.3}
task:
  loss: [cross_entropy, lovasz]
network:
  widths: [16, 32, 48, 64, 80]
  depth: 1
optimizer:
  lr: 0.015
  weight_decay: 0.05
trainer:
  max_epochs: 60
  check_val_every_n_epoch: 2
