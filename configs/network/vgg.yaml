defaults: [base, _self_]

width: 32  # of the first level
depth: 2  # convolutions in a level
widths: [$width, 2 * $width, 3 * $width, 4 * $width]
final_pool: false
first: null  # a step before all the others

layers:
  - $first
  - {unit: '$widths[0]', repeat: $depth, name: stem}
  - level:
    each: {channels: '$widths[1:]'}
    name: levels
  - {pool: , when: $final_pool}
  - collapse
  - {linear: $num_classes, name: head}

blocks:
  level:
    channels: $in
    layers:
      - pool
      - {unit: $channels, repeat: $depth}
