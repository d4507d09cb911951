defaults: [base, _self_]

widths: [16, 32, 64, 128]
depth: 2
block: basic
down: down
up: up

layers:
  - {unit: '$widths[0]', name: stem}
  - unet:
      channels: $widths
      encode: {$block: $channels, repeat: $depth}
      down: {$down: $channels}
      up: {$up: $channels}
      decode: {$block: $channels, repeat: $depth}
    name: unet
  - {linear: $num_classes, name: head}
