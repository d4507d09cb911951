defaults:
  - _self_
  - data: pendigits
  - network: vgg
  - task: classification
  - optimizer: sgd
  - scheduler: one_cycle
  - callbacks: default
  - logger: tensorboard
  - trainer: default
  - experiment: null
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

format_version: 1
seed: 0
test: true  # turn off while choosing a recipe

inspect:
  counters: false  # log multiply-adds and hidden states per sample
  compare: false  # check every compiled operator against its reference
  timers: false  # print each layer's and operator's time

hydra:
  run:
    dir: runs/${now:%Y-%m-%d_%H-%M-%S}
  output_subdir: null
  job:
    chdir: false
