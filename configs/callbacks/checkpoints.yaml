best:
  _target_: pytorch_lightning.callbacks.ModelCheckpoint
  filename: best
  monitor: ${oc.select:monitor.metric,val/loss}
  mode: ${oc.select:monitor.mode,min}
  enable_version_counter: false
last:
  _target_: pytorch_lightning.callbacks.ModelCheckpoint
  filename: last
  save_on_train_epoch_end: true
  enable_version_counter: false
