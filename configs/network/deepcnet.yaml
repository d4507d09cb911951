# Its convolutions are not submanifold ones: the active region grows at each of them.
defaults: [base, _self_]

widths: [32, 64, 96, 128]
pool_size: 2
padding: 0

layers:
  - {grow: {channels: '$widths[0]', kernel_size: 3}, name: stem}
  - level:
    each: {channels: '$widths[1:]'}
    name: levels
  - collapse
  - {linear: $num_classes, name: head}

blocks:
  level:
    channels: $in
    layers: [pool, grow: $channels]
  grow:
    channels: $in
    kernel_size: 2
    margin: 1 if $in_size and $in_size < $kernel_size else 0  # a small grid would shrink to nothing
    layers:
      - conv: {out_channels: $channels, kernel_size: $kernel_size, padding: $margin, bias: false}
      - $norm
      - $act
