# @package _global_
# SparseConvNet's training recipe.
defaults:
  - override /optimizer: sgd
  - override /scheduler: exponential

optimizer: {lr: 0.1, momentum: 0.9, nesterov: true, weight_decay: 1.0e-4}
task: {label_smoothing: 0.0}
trainer: {max_epochs: 100}
