# @package _global_
# What `make train` runs: the embedded digits, with a narrower network in fewer and larger steps.
network:
  width: 16

data:
  batch_size: 150

optimizer:
  lr: 0.8

trainer:
  max_epochs: 16

callbacks:
  confusion:
    every_n_epochs: 20  # so only after the last
