noise:
  _target_: sparselight.callbacks.NoiseSampling
  count: 56
  distribution: normal
  fixed: true
  seed: 0
  levels: [0.0, 0.25, 0.5, 1.0, 2.0]
  every_n_epochs: 1
