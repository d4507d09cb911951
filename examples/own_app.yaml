defaults:
  - network: resnet
  - _self_

classes: 40

hydra:
  searchpath: [pkg://sparselight.configs]
