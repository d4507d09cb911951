best:
  _target_: pytorch_lightning.callbacks.ModelCheckpoint
  filename: best
  monitor: val/loss
  mode: min
  enable_version_counter: false
last:
  _target_: pytorch_lightning.callbacks.ModelCheckpoint
  filename: last
  enable_version_counter: false
learning_rate:
  _target_: pytorch_lightning.callbacks.LearningRateMonitor
progress:
  _target_: pytorch_lightning.callbacks.TQDMProgressBar
  refresh_rate: 10
