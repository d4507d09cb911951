defaults: [base, _self_]

widths: [32, 64, 128]
depths: [2, 2, 2]
block: basic

layers:
  - {unit: '$widths[0]', name: stem}
  - stage:
    each: {channels: $widths, depth: $depths}
    name: stages
  - global_avg_pool
  - {linear: $num_classes, name: head}

blocks:
  stage:
    channels: $in
    depth: 1
    layers:
      - down: $channels
      - {$block: $channels, repeat: $depth}
