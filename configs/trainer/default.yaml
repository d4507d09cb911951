_target_: pytorch_lightning.Trainer
accelerator: auto
devices: 1
max_epochs: 15
precision: 32-true
num_sanity_val_steps: 0
log_every_n_steps: 20
enable_model_summary: false
