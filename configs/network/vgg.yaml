defaults: [base, _self_]

width: 32  # of the first level
depth: 2  # convolutions in a level
widths: [$width, 2 * $width, 3 * $width, 4 * $width]
pool: {max_pool: {kernel_size: 3, stride: 2, padding: 1}}

layers:
  - {unit: '$widths[0]', repeat: $depth, name: stem}
  - level:
    each: {channels: '$widths[1:]'}
    name: levels
  - global_avg_pool
  - {linear: $num_classes, name: head}

blocks:
  level:
    channels: $in
    layers:
      - $pool
      - {unit: $channels, repeat: $depth}
