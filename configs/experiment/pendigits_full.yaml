# @package _global_
# UCI Pendigits' full trajectories: data.path holds pendigits-orig.tra and pendigits-orig.tes.
defaults:
  - override /data: strokes

data:
  val_fraction: 0.05
  encoder: {size: 31, extent: 22, stretch: false}
  transforms:
    rotate: {degrees: 15}
    shear: {amount: 0.2}
    scale: {amount: 0.2}
