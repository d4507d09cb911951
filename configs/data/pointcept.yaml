# Scenes as Pointcept preprocesses them: a folder for each, with coord.npy, color.npy and
# segment.npy. The classes are the numbers found there.
defaults:
  - scans
  - _self_
  - override /network@_global_.network: unet
  - override /task@_global_.task: segmentation

label: segment
features: [red, green, blue]
crop_size: 6.0
crops_per_scan: 1
encoder:
  voxel_size: 0.05
