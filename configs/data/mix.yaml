# Several sets of scans in one run. Each source has its own files, labels and weight.
defaults: [scans, _self_]

_target_: sparselight.datamodules.Mix
path: null  # a folder from which the sources' paths count
sources: {}  # such as {town: {path: town, label_map: {ground: 2, not ground: 1}, weight: 2}}
crops_per_epoch: auto
