defaults:
  - blocks@blocks: standard
  - _self_

norm: batch_norm
act: relu
