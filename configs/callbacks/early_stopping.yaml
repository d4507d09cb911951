early_stopping:
  _target_: pytorch_lightning.callbacks.EarlyStopping
  monitor: ${oc.select:monitor.metric,val/loss}
  mode: ${oc.select:monitor.mode,min}
  patience: 5  # validations without a better score
  min_delta: 0.0
