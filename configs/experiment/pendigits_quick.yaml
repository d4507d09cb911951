# @package _global_
# What `make train` runs: the embedded digits, with a narrower network in fewer and larger steps.
network:
  widths: [16, 32, 64, 96]

data:
  batch_size: 150

optimizer:
  lr: 0.8
  fused: true

trainer:
  max_epochs: 24
  check_val_every_n_epoch: 4

callbacks:
  confusion:
    every_n_epochs: 30  # so only after the last
