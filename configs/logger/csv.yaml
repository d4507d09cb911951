_target_: pytorch_lightning.loggers.CSVLogger
save_dir: lightning_logs  # `sparselight train` puts the run's folder in its place
name: ''
version: ''
