_target_: torch.optim.SGD
lr: 0.3
momentum: 0.9
nesterov: true
weight_decay: 1.0e-4
