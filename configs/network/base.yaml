defaults:
  - blocks@blocks: standard
  - _self_

_target_: sparselight.build_network  # for Hydra's instantiate, which must leave the steps to it
_recursive_: false

conv: submanifold_conv  # the convolution of the standard blocks
norm: batch_norm
act: relu
init: null  # dcgan or kaiming; null keeps each layer's own

# Read by the `pool` block.
pool: max_pool
pool_size: 3
pool_stride: 2
padding: 1  # of the pools and size-3 strided convolutions

# Read by the `collapse` block. A kernel as large as the last grid keeps each feature's position.
head_kernel: null
head_width: 128
