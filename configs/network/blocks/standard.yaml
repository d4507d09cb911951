unit:
  channels: $in
  kernel_size: 3
  layers:
    - submanifold_conv: {out_channels: $channels, kernel_size: $kernel_size, bias: false}
    - $norm
    - $act

down:
  channels: $in
  layers:
    - conv: {out_channels: $channels, kernel_size: 2, stride: 2, bias: false}
    - $norm
    - $act

up:
  channels: $in
  layers:
    - conv_transpose: {out_channels: $channels, kernel_size: 2, stride: 2, bias: false}
    - $norm
    - $act

basic:
  channels: $in
  layers:
    - residual:
        - unit: $channels
        - submanifold_conv: {out_channels: $channels, bias: false}
        - $norm
    - $act

bottleneck:
  channels: $in
  inner: max($channels // 4, 1)
  layers:
    - residual:
        - unit: {channels: $inner, kernel_size: 1}
        - unit: $inner
        - submanifold_conv: {out_channels: $channels, kernel_size: 1, bias: false}
        - $norm
    - $act
