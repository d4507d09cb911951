# Airborne scans of made-up landscapes, which are written into the cache.
defaults:
  - scans
  - _self_
  - override /network@_global_.network: unet
  - override /task@_global_.task: segmentation

_target_: sparselight.datamodules.Simulated
path: null
count: 200
seed: 0
crop_size: null
encoder:
  voxel_size: [1.0, 1.0, 0.4]
