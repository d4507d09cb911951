defaults: [datasets, _self_]

train: {_target_: curves.Arcs, count: 600, seed: 0}
test: {_target_: curves.Arcs, count: 100, seed: 1}
classes: [left, right]
encoder: {_target_: sparselight.datamodules.StrokeEncoder, size: 15, extent: 12}
batch_size: 20
