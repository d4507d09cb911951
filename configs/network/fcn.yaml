# The fully convolutional net: every level's features return to the input's sites by unpooling.
defaults: [base, _self_]

widths: [16, 32, 48, 64]
depth: 1
block: preact_unit

layers:
  - {$conv: {out_channels: '$widths[0]', bias: false}, name: stem}
  - unet:
      channels: $widths
      encode: {$block: $channels, repeat: $depth}
      down: {preact_down: $channels}
      up: {unpool: 2}
    name: levels
  - $norm
  - $act
  - {linear: $num_classes, name: head}
