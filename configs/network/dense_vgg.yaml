# The default network on a dense grid, with the same weights' shapes.
defaults: [vgg, _self_]

first: to_dense
conv: dense_conv
pool: dense_max_pool
