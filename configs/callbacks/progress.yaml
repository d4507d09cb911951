progress:
  _target_: pytorch_lightning.callbacks.TQDMProgressBar
  refresh_rate: 10
learning_rate:
  _target_: pytorch_lightning.callbacks.LearningRateMonitor
