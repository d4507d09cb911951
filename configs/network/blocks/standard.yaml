unit:
  channels: $in
  kernel_size: 3
  layers:
    - $conv: {out_channels: $channels, kernel_size: $kernel_size, bias: false}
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
        - $conv: {out_channels: $channels, bias: false}
        - $norm
    - $act

bottleneck:
  channels: $in
  inner: max($channels // 4, 1)
  layers:
    - residual:
        - unit: {channels: $inner, kernel_size: 1}
        - unit: $inner
        - $conv: {out_channels: $channels, kernel_size: 1, bias: false}
        - $norm
    - $act

preact_unit:
  channels: $in
  layers:
    - $norm
    - $act
    - $conv: {out_channels: $channels, bias: false}

preact_down:
  channels: $in
  layers:
    - $norm
    - $act
    - conv: {out_channels: $channels, kernel_size: 2, stride: 2, bias: false}

preact_up:
  channels: $in
  layers:
    - $norm
    - $act
    - conv_transpose: {out_channels: $channels, kernel_size: 2, stride: 2, bias: false}

preact_basic:
  channels: $in
  layers:
    - residual: [preact_unit: $channels, preact_unit: $channels]

strided:
  channels: $in
  stride: 2
  layers:
    - conv: {out_channels: $channels, kernel_size: 3, stride: $stride, padding: $padding, bias: false}

pool:
  layers:
    - $pool: {kernel_size: $pool_size, stride: $pool_stride, padding: $padding}

collapse:
  layers:
    - sequential:
        - conv: {out_channels: $head_width, kernel_size: $head_kernel, bias: false}
        - $norm
        - $act
      when: $head_kernel
    - global_avg_pool

linear_unit:
  channels: $in
  layers:
    - linear: {out_channels: $channels, bias: false}
    - $norm
    - $act

pool_down:
  channels: $in
  layers:
    - linear: {out_channels: $channels, bias: false}
    - max_pool: 2
    - $norm
    - $act

conv_mixer:
  channels: $in
  layers:
    - residual: [$conv: $channels, linear: $channels, layer_norm]

attention_mixer:
  heads: null
  head_channels: null  # in place of heads
  patch_size: 1024
  order: z
  rotary_base: 100
  qk_norm: true
  expansion: 4
  drop_path: 0
  layers:
    - residual:
        - layer_norm
        - attention:
            heads: $heads
            head_channels: $head_channels
            patch_size: $patch_size
            order: $order
            rotary_base: $rotary_base
            qk_norm: $qk_norm
            shuffle: true
        - drop_path: {p: $drop_path, per_site: true}
    - residual:
        - layer_norm
        - linear: $in * $expansion
        - $act
        - linear: $in // $expansion
        - drop_path: {p: $drop_path, per_site: true}
