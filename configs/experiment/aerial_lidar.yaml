# @package _global_
# Six tiles of IGN's Lidar HD; docs/results.md says where they are published.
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
    voxel_size: [0.7, 0.7, 0.25]  # flat, to part the ground from low plants
  crop_size: 30.0
  crops_per_scan: 50
  val_fraction: 0.15
network:
  widths: [16, 32, 48, 64, 80]
  depth: 1
optimizer:
  lr: 0.015
  weight_decay: 0.05
trainer:
  max_epochs: 30
  check_val_every_n_epoch: 2
