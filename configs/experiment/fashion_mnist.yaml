# @package _global_
# data.path holds the four IDX files, or they are downloaded into it.
defaults:
  - override /data: images

data:
  dataset: fashion_mnist
  val_fraction: 0.05
network:
  width: 16
optimizer:
  lr: 0.1
trainer:
  max_epochs: 3
inspect:
  counters: true
