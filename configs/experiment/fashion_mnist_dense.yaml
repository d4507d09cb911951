# @package _global_
defaults:
  - fashion_mnist
  - override /network: dense_vgg

data:
  threshold: null
