confusion:
  _target_: sparselight.callbacks.Confusion
  every_n_epochs: 5
  samples: 32
