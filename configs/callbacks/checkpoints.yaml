best:
  _target_: pytorch_lightning.callbacks.ModelCheckpoint
  filename: best
  monitor: ${monitor.metric}
  mode: ${monitor.mode}
  enable_version_counter: false
last:
  _target_: pytorch_lightning.callbacks.ModelCheckpoint
  filename: last
  save_on_train_epoch_end: true
  enable_version_counter: false
