_target_: torch.optim.lr_scheduler.OneCycleLR
max_lr: ${optimizer.lr}
pct_start: 0.25
cycle_momentum: false
