defaults: [base, _self_]

width: 16  # of the stem
levels: 4
depth: 2  # layers in a block
growth: 16
compression: 0.0  # the share of channels that a transition removes, in multiples of 16
pool_size: 2
padding: 0

layers:
  - {$conv: {out_channels: $width, bias: false}, name: stem}
  - pool
  - {densenet_block: {layers: $depth, growth: $growth}, name: first}
  - {level: , repeat: $levels - 1, name: levels}
  - $norm
  - $act
  - collapse
  - {linear: $num_classes, name: head}

blocks:
  level:
    layers:
      - $norm
      - $act
      - network_in_network: $in - 16 * int($in * $compression / 16)
      - avg_pool: {kernel_size: $pool_size, stride: $pool_stride, padding: $padding, count_inactive: true}
      - densenet_block: {layers: $depth, growth: $growth}
