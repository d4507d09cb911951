# LitePT of Yue et al. (2025): convolution on the fine levels, and attention on the coarse ones.
defaults: [base, _self_]

act: gelu
widths: [16, 32, 48, 72, 108]
depths: [2, 2, 2, 1, 1]
conv_levels: 3  # the levels after these attend
head_channels: 18  # of each attention head; it must divide those levels' widths
patch_size: 256  # about as many sites as a training crop has there
orders: [z, z_swapped, hilbert, hilbert_swapped]  # a level's blocks take them in turn
qk_norm: true  # it then bears the U-Net's learning rates
drop_path: 0.1
stem_kernel: 3
decoder_width: 32  # the least; otherwise a level's own

layers:
  - {unit: {channels: '$widths[0]', kernel_size: $stem_kernel}, name: stem}
  - unet:
      channels: $widths
      encode:
        - {conv_mixer: $in, repeat: '$depths[$unet_level]', when: $unet_level < $conv_levels}
        - attend:
          each: {order: '($orders * $depths[$unet_level])[:$depths[$unet_level]]'}
          when: $unet_level >= $conv_levels
      down: {pool_down: $channels}
      up: [linear_unit: 'max($channels, $decoder_width)', unpool: 2]
      skip: {linear_unit: 'max($channels, $decoder_width)'}
      merge: add
    name: unet
  - {linear: $num_classes, name: head}

blocks:
  attend:
    order: z
    layers:
      - layer_norm
      - attention_mixer: {head_channels: $head_channels, patch_size: $patch_size, order: $order,
                          qk_norm: $qk_norm, drop_path: $drop_path}
