# Sonata, unedited. Install github.com/facebookresearch/sonata, or run inside a clone of it.
defaults: [compat_ptv3, _self_]

model: sonata.model:PointTransformerV3
arguments:
  order: [z, z-trans, hilbert, hilbert-trans]
  dec_depths: [2, 2, 2, 2]
  dec_num_head: [6, 6, 12, 24]
optional_weights: [dec, embedding.mask_token]  # the pretrained file is an encoder with a mask token
