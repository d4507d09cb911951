# @package _global_
# Trains the packaged model `aerial`. Its page in the manual says where the surveys are published,
# and how they lie under data.path.
defaults:
  - override /data: mix
  - override /network: aerial
  - override /task: segmentation
  - override /optimizer: muon

data:
  path: ???
  label_map: {ground: 2, vegetation: [5, 3, 4], building: 6, other: 1}
  most_unclassified: 0.5  # for those who fine-tune on tiles that are unclassified outside their patches
  units: metre
  encoder:
    _target_: sparselight.datamodules.ScanEncoder
    voxel_size: [1.0, 1.0, 0.25]
    heights: []
  batch_size: 6
  crops_per_epoch: 3000
  test_fraction: 0
  val_fraction: 0
  sources:
    simulated:
      type: simulated
      count: 4000
      val_fraction: 0.01
      crop_size: null
      weight: 13
    dense_town:
      path: aerial-lidar
      test: '*77060*'
      val_fraction: 0.1
      weight: 1.5
    town_2021:
      path: other-surveys/test_semis_2021_0382_6565_LA93_IGN69_cropped.laz
      label_map: {ground: 2, vegetation: [3, 4, 5], building: 6, other: [1, 17]}
      val_fraction: 0.1
      weight: 1.7
    town_2023:
      path: other-surveys/test_semis_2023_0292_6833_LA93_IGN69.laz
      label_map: {ground: 2, vegetation: [3, 4, 5], building: 6, other: [1, 17, 64]}
      weight: 2.3
    village:
      path: other-surveys/870000_6618000.subset.postCompletion.laz
      label: classification
      label_map: {ground: 2, building: 6}  # its 1 is anything, ground too
      weight: 0.3
    fields:
      path: other-surveys/las_with_several_extra_byte_bloc.laz
      weight: 0.2
    mountain:
      path: more-surveys/mountains
      exclude: '*sample1*'
      test: '*_test.laz'
      label: Veg
      label_map: {vegetation: 2, ground or other: 1}  # 1 is all but trees, and there is no house
      weight: 1.5
    valley:
      path: more-surveys/mountains/als_vegcls_sample1_test.laz
      label: Veg
      label_map: {vegetation: 2, not vegetation: 1}
      weight: 0.8
    plantation:
      path: more-surveys/pyfor/test.laz
      label_map: {ground: 2, vegetation: 5, not building: 1}
      weight: 0.5
    coast:
      path: more-surveys/laserchicken/AHN3.laz
      label_map: {ground: [2, 9], not ground: 1, building or other: 26}  # 9 is water, 26 a structure
      weight: 0.2
    hillside:
      path: more-surveys/pdal/hexbin-crop.las
      label_map: {ground: 2, not ground: 1}
      weight: 0
    wood:
      path: more-surveys/pdal/4_6_crop.las
      label_map: {ground: 2, not ground: 1}
      weight: 0
  transforms:
    scale: {amount: 0.2}
    # The loss counts points, so dense crops would outweigh the sparse ones.
    less_dense: {_target_: sparselight.datamodules.transforms.Density, least: 4, probability: 0.8}
    density: {_target_: sparselight.datamodules.transforms.Density, least: 0.1, probability: 0.25}
    terrain: {_target_: sparselight.datamodules.transforms.Terrain, probability: 0.5}
task:
  loss: [cross_entropy, {type: lovasz, weight: 0.5}]
optimizer:
  lr: 0.008
scheduler:
  pct_start: 0.05
  anneal_strategy: linear
callbacks:
  sanitation: {half: true}
trainer:
  max_epochs: 30
  check_val_every_n_epoch: 3
