_target_: pytorch_lightning.loggers.TensorBoardLogger
name: ''
version: ''
default_hp_metric: false
