# LitePT-S, the published size, with 12.7 million weights.
defaults: [litept, _self_]

widths: [36, 72, 144, 252, 504]
depths: [2, 2, 2, 6, 2]
patch_size: 1024
qk_norm: false
drop_path: 0.2  # theirs rises from 0.14 to 0.3 over the attention blocks
stem_kernel: 5
decoder_width: 72
