defaults:
  - network: vgg
  - task: classification
  - data: pendigits
  - optimizer: sgd
  - scheduler: one_cycle
  - callbacks: default
  - logger: csv
  - trainer: default
  - _self_

logger:
  save_dir: ${hydra:runtime.output_dir}
trainer:
  max_epochs: 3

hydra:
  searchpath: [pkg://sparselight.configs]
