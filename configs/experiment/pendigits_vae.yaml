# @package _global_
defaults:
  - override /network: vae
  - override /task: vae
  - override /optimizer: adamw
  - override /callbacks: [default, noise]

data:
  encoder: {size: 24, extent: 18}
  transforms: {rotate: null, shear: null, scale: null, jitter: null, shift: null}
task:
  beta: 6.0
  site_weight: 6.0
trainer:
  max_epochs: 25
