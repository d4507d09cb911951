# S3DIS: the folder that holds Area_1 to Area_6, with its 13 classes. Area 5 is the test split.
defaults:
  - scans
  - _self_
  - override /network@_global_.network: unet
  - override /task@_global_.task: segmentation

columns: [x, y, z, red, green, blue]
published_splits:
  test: '*Area_5/*'
label_map:
  ceiling: ceiling
  floor: floor
  wall: wall
  beam: beam
  column: column
  window: window
  door: door
  table: table
  chair: chair
  sofa: sofa
  bookcase: bookcase
  board: board
  clutter: [clutter, stairs]
features: [red, green, blue]
crop_size: 6.0
crops_per_scan: 1
encoder:
  voxel_size: 0.05
