# Settings that every kind of data shares.
batch_size: 100
max_sites: null  # fill training batches up to this many sites instead
votes: 1  # test passes through the training transforms, whose logits are averaged
num_workers: 0
val_fraction: 0.1
split_seed: 0
transforms: {}
