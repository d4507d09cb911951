# The U-Net of the packaged aerial model, for flat voxels. Those of its deeper levels are tall, so
# that a roof meets the ground below it, and a steep slope stays in one piece.
defaults: [base, _self_]

widths: [32, 48, 48, 64, 64, 80]
strides: [[2, 2, 4], [2, 2, 4], [2, 2, 4], [2, 2, 2], [2, 2, 2]]  # from each level to the next
norm: {batch_norm: {momentum: 0.02}}  # batches of unlike scans need a long average

blocks:
  resize:
    convolution: conv
    channels: $in
    stride: 2
    layers:
      - $convolution: {out_channels: $channels, kernel_size: $stride, stride: $stride, bias: false}
      - $norm
      - $act

layers:
  - {linear_unit: '$widths[0]', name: stem}
  - unet:
      channels: $widths
      encode: {basic: $channels}
      down: {resize: {channels: $channels, stride: '$strides[$unet_level - 1]'}}
      up: {resize: {convolution: conv_transpose, channels: $channels, stride: '$strides[$unet_level]'}}
      merge: add
      decode: {unit: $channels}
    name: unet
  - {linear: $num_classes, name: head}
