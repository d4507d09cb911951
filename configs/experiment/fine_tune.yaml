# @package _global_
# Adapts a trained model to your scans, of which a few painted patches are enough. The network, its
# input and the classes come from the model.
defaults:
  - override /data: scans
  - override /network: aerial
  - override /task: segmentation
  - override /optimizer: muon

model: aerial
freeze: ['*.norm']  # a few patches would give the batch norms poor statistics
data:
  val_fraction: 0.15
  test_fraction: 0
task:
  loss: [cross_entropy, {type: lovasz, weight: 0.5}]
monitor: {metric: val/loss, mode: min}  # the IoU of so few points often ties, or jumps
optimizer:
  lr: 0.0003
  weight_decay: 0.0
trainer:
  max_epochs: 5
