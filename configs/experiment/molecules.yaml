# @package _global_
# The HOMO-LUMO gap of QM9's molecules; data.path holds atoms.csv and targets.csv.
defaults:
  - override /data: molecules
  - override /network: molecules
  - override /task: regression
  - override /optimizer: adamw

data:
  targets: [gap]
  val_fraction: 0.05
task:
  loss: l1
monitor: {metric: val/mae, mode: min}
optimizer:
  lr: 0.004
  weight_decay: 0.05
scheduler:
  pct_start: 0.15
trainer:
  max_epochs: 20
