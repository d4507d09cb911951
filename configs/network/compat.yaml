# A model that was written for spconv, MinkowskiEngine or SparseConvNet.
_target_: sparselight.build_network  # for Hydra's instantiate, which must leave the steps to it
_recursive_: false

model: ???  # its class, or a function that makes it, as in models.minkunet.MinkUNet14A
arguments: {}  # for that class. The usual names of the widths and of the dimension are filled in
inputs: null  # the arguments of its call; by default, the library's sparse tensor
output: null  # the key or index of the tensor in its result
grid_size: null  # by default, the data's
alignment: 64  # a multiple of its greatest stride
repeatable: false  # true gives each evaluation the same random numbers
optional_weights: []  # parts that only the model or only the file of `weights=` may have
after: null  # layers of ours, such as a head for a backbone

layers: [$adapter, $after]

adapter:
  _target_: sparselight.compat.Adapter
  name: adapter
  model: $model
  arguments: $arguments
  inputs: $inputs
  output: $output
  num_classes: $num_classes
  grid_size: $grid_size
  alignment: $alignment
  repeatable: $repeatable
  optional_weights: $optional_weights
