# @package _global_
defaults:
  - override /data: tokens
  - override /network: unet
  - override /task: segmentation
  - override /optimizer: adamw

task:
  _target_: centres.Centres
network:
  widths: [16, 24, 32]
  depth: 1
optimizer:
  lr: 0.02
trainer:
  max_epochs: 4
