defaults: [datasets, _self_]

train: {_target_: tokens.Tokens, count: 200, seed: 0}
test: {_target_: tokens.Tokens, count: 40, seed: 1}
classes: [ring, disc]
batch_size: 8
encoder: {_target_: sparselight.datamodules.VoxelEncoder, voxel_size: 0.5}
transforms:
  rotate: {_target_: sparselight.datamodules.transforms.Rotate, degrees: 180}
