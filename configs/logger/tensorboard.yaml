_target_: pytorch_lightning.loggers.TensorBoardLogger
save_dir: lightning_logs  # `sparselight train` puts the run's folder in its place
name: ''
version: ''
default_hp_metric: false
