defaults: [files, _self_]

_target_: sparselight.datamodules.Scans
batch_size: 4
label_map: null  # such as {ground: 2, vegetation: [3, 4, 5]}
most_unclassified: null  # if a scan has a larger share of the code 1, that code is no label
features: []  # fields, or auto
feature_mean: null
feature_std: null
categories: null
group: null  # the field that tells the scans of one file apart
instance: null  # the field that numbers the objects, for the target `instance`
crop_size: auto  # the side of a training crop; null trains on whole scans
crops_per_scan: auto
tile_points: 1000000  # larger scans are scored and predicted in tiles
tile_margin: null  # the voxels that a tile sees beyond its own points; by default from the network
any_sensor: false  # true takes intensity and colours by their rank in each scan
columns: null
layout: null  # such as {points: 'scans/{name}.ply', labels: 'truth/{name}.txt'}
units: null  # of voxels and crops; by default metre, to which files are converted
file_units: null  # such as foot; what files are in that state no unit
crs: null  # such as EPSG:4326, for files that state none; false reprojects no file
colour_max: null  # such as 255; colours of another range are converted
encoder:
  _target_: sparselight.datamodules.VoxelEncoder
  voxel_size: 0.5  # or one for each axis, or auto
transforms:
  rotate: {_target_: sparselight.datamodules.transforms.Rotate, degrees: 180}
  flip: {_target_: sparselight.datamodules.transforms.Flip, axes: [0]}
  scale: {_target_: sparselight.datamodules.transforms.Scale, amount: 0.1}
  shift: {_target_: sparselight.datamodules.transforms.Shift, voxels: 8}
