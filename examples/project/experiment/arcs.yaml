# @package _global_
defaults:
  - override /data: arcs
  - override /network: separable

trainer:
  max_epochs: 2
