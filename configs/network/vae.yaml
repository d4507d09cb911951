# The grid's sides must be multiples of 2 ** (len(widths) - 1).
defaults: [base, _self_]

latent: 5
widths: [96, 64, 32, 24]  # of the decoder, from the coarsest grid

layers:
  vae:
    latent: $latent
    channels: $widths
    encode:
      - unit: $widths[-1]
      - {shrink: , each: {channels: '$widths[-2::-1]'}}
      - flatten
      - linear: 256
      - $act
    grow:
      - conv_transpose: {out_channels: $channels, kernel_size: 4, stride: 2, padding: 1, generative: true, bias: false}
      - $norm
      - $act
      - unit: $channels

blocks:
  shrink:
    channels: $in
    layers: [down: $channels, unit: $channels]
