# A small dense network in AlexNet's manner.
defaults: [base, _self_]

widths: [32, 64]
kernel_size: 5
lrn_size: 5
hidden: 128
dropout: 0.25
pool: dense_max_pool
init: kaiming

layers:
  - to_dense
  - level:
    each: {channels: $widths}
    name: levels
  - dense_conv: $hidden
  - $act
  - global_max_pool
  - dropout: $dropout
  - {linear: $num_classes, name: head}

blocks:
  level:
    channels: $in
    layers:
      - dense_conv: {out_channels: $channels, kernel_size: $kernel_size}
      - $act
      - local_response_norm: $lrn_size
      - pool
