# ShapeNet's part benchmark, in the form with normals (`..._benchmark_v0_normal`): 50 parts of 16
# categories. A shape's category is an input, as the benchmark has it.
defaults:
  - scans
  - _self_
  - override /network@_global_.network: unet
  - override /task@_global_.task: part_segmentation

layout: {points: '{category}/{name}.txt'}
columns: [x, y, z, nx, ny, nz, part]
published_splits:
  train: train_test_split/shuffled_train_file_list.json
  val: train_test_split/shuffled_val_file_list.json
  test: train_test_split/shuffled_test_file_list.json
label: part
label_map: {
  airplane_0: 0, airplane_1: 1, airplane_2: 2, airplane_3: 3,
  bag_0: 4, bag_1: 5,
  cap_0: 6, cap_1: 7,
  car_0: 8, car_1: 9, car_2: 10, car_3: 11,
  chair_0: 12, chair_1: 13, chair_2: 14, chair_3: 15,
  earphone_0: 16, earphone_1: 17, earphone_2: 18,
  guitar_0: 19, guitar_1: 20, guitar_2: 21,
  knife_0: 22, knife_1: 23,
  lamp_0: 24, lamp_1: 25, lamp_2: 26, lamp_3: 27,
  laptop_0: 28, laptop_1: 29,
  motorbike_0: 30, motorbike_1: 31, motorbike_2: 32, motorbike_3: 33, motorbike_4: 34, motorbike_5: 35,
  mug_0: 36, mug_1: 37,
  pistol_0: 38, pistol_1: 39, pistol_2: 40,
  rocket_0: 41, rocket_1: 42, rocket_2: 43,
  skateboard_0: 44, skateboard_1: 45, skateboard_2: 46,
  table_0: 47, table_1: 48, table_2: 49,
}
features: [nx, ny, nz, category]
categories: {category: null}  # the folders' names look like numbers
batch_size: 32
crop_size: null
crops_per_scan: 1
encoder:
  voxel_size: 0.02
transforms:  # the shapes are aligned, and their normals would not turn with them
  rotate: null
  flip: null
