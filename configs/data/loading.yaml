# Settings that every kind of data shares.
_convert_: all  # for Hydra's instantiate, which would otherwise take the transforms apart
batch_size: 100
max_sites: null  # fill training batches up to this many sites instead
votes: 1  # test passes through the training transforms, whose outputs are averaged
num_workers: auto  # processes that prepare batches; auto chooses from the cores and the device
val_fraction: 0.1
split_seed: 0
folds: null  # cross-validate in so many parts
fold: null  # the part that validates, from 0
balance: false  # true draws each class equally often
transforms: {}
