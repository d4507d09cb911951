# VGG in which a convolution has a half-resolution path beside it, to link sites across gaps.
defaults: [base, _self_]

widths: [16, 32, 48, 64]
extras: [8, 8, 16, 16]  # the width of that path at each level; 0 for none
depth: 2
final_pool: false

layers:
  - {plus: {channels: '$widths[0]', extra: '$extras[0]'}, repeat: $depth, name: stem}
  - level:
    each: {channels: '$widths[1:]', extra: '$extras[1:]'}
    name: levels
  - {pool: , when: $final_pool}
  - collapse
  - {linear: $num_classes, name: head}

blocks:
  level:
    channels: $in
    extra: 0
    layers:
      - pool
      - {plus: {channels: $channels, extra: $extra}, repeat: $depth}
  plus:
    channels: $in
    extra: 0
    layers:
      - {$conv: {out_channels: $channels, bias: false}, when: not $extra}
      - concat:
          - $conv: {out_channels: $channels, bias: false}
          - - strided: $extra
            - $norm
            - $act
            - unit: $extra
            - conv_transpose: {out_channels: $extra, kernel_size: 3, stride: 2, padding: $padding, bias: false}
        when: $extra
      - $norm
      - $act
