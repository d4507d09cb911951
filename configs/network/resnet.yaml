defaults: [base, _self_]

widths: [32, 64, 128]
depths: [2, 2, 2]
block: basic
stem_width: $widths[0]
pool: null  # after the stem
first_stride: 2  # of the first stage: 1 or 2
preactivation: false  # SparseConvNet's stages, which do not read `block`

layers:
  - {unit: $stem_width, when: not $preactivation, name: stem}
  - {$conv: {out_channels: $stem_width, bias: false}, when: $preactivation, name: stem}
  - {pool: , when: $pool}
  - $stage:
    each: {channels: $widths, depth: $depths, stride: '[$first_stride] + [2] * (len($widths) - 1)'}
    name: stages
  - {sequential: [$norm, $act], when: $preactivation}
  - collapse
  - {linear: $num_classes, name: head}

stage: "'preact_stage' if $preactivation else 'stage'"

blocks:
  stage:
    channels: $in
    depth: 1
    stride: 2
    layers:
      - {down: $channels, when: $stride > 1}
      - {$block: $channels, repeat: $depth}
  preact_stage:
    channels: $in
    depth: 1
    stride: 2
    layers:
      - $norm
      - $act
      - residual:
          layers:
            - {strided: {channels: $channels, stride: $stride}, when: $stride > 1}
            - {$conv: {out_channels: $channels, bias: false}, when: $stride == 1}
            - preact_unit: $channels
          shortcut: {strided: {channels: $channels, stride: $stride}, when: $stride > 1}
      - {preact_basic: $channels, repeat: $depth - 1}
