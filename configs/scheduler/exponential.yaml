_target_: torch.optim.lr_scheduler.ExponentialLR
gamma: 0.9607894391523232  # exp(-0.04) an epoch
