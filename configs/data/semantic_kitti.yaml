# SemanticKITTI: the folder above `sequences`, with its 19 classes. Sequence 08 validates.
defaults:
  - scans
  - _self_
  - override /network@_global_.network: unet
  - override /task@_global_.task: segmentation

columns: [x, y, z, intensity]
exclude: ['*voxels/*']  # these are for scene completion
published_splits:
  train: ['*0[0-79]/velodyne/*', '*10/velodyne/*']
  val: '*08/velodyne/*'
label_map:
  car: [10, 252]
  bicycle: 11
  motorcycle: 15
  truck: [18, 258]
  other-vehicle: [13, 16, 20, 256, 257, 259]
  person: [30, 254]
  bicyclist: [31, 253]
  motorcyclist: [32, 255]
  road: [40, 60]
  parking: 44
  sidewalk: 48
  other-ground: 49
  building: 50
  fence: 51
  vegetation: 70
  trunk: 71
  terrain: 72
  pole: 80
  traffic-sign: 81
features: [z, intensity]
crop_size: null
crops_per_scan: 1
encoder:
  voxel_size: 0.05
