_target_: torch.optim.AdamW
lr: 0.003
weight_decay: 0.01
