defaults: [base, _self_]

width: 16
layers:
  - unit: $width
  - {sequential: [pool, separable_conv: $width, $norm, $act], repeat: 2}
  - global_avg_pool
  - linear: $num_classes
