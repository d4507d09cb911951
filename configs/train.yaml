defaults:
  - _self_
  - network: vgg
  - task: classification
  - data: pendigits  # after those two, so that a preset can choose them
  - optimizer: sgd
  - scheduler: one_cycle
  - callbacks: default
  - logger: tensorboard
  - trainer: default
  - experiment: null
  - sweep: null
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

format_version: 2
seed: 0
test: true  # turn off while choosing a recipe
compile: false  # run the network through torch.compile
resume: null  # a run folder to continue
model: null  # a saved model to start from, or aerial
weights: null  # another library's checkpoint to start from, for network=compat
trust: false  # let those files import the modules that they name
imports: []  # modules that register layers, losses and the like
project: null  # your folder of configs and code; --config-dir sets it
choices: {}  # the chosen file of each group, filled in for the record

monitor:  # picks the best checkpoint, and ranks a sweep's trials
  metric: val/loss
  mode: min

freeze: null  # names in the network that are not trained, such as [stem, levels.0] or ['*', '!head']

recipe:
  learning_rates: null  # in place of the optimizer's, by name, such as {head: 0.01}
  decay_norms_and_biases: true
  warmup_steps: 0  # before the schedule; or warmup_epochs
  warmup_epochs: 0
  schedule_unit: null  # step or epoch; by default step if the scheduler takes the run's length

inspect:
  counters: false  # log multiply-adds and hidden states per sample
  compare: false  # check every compiled operator against its reference
  timers: false  # print each layer's and operator's time

hydra:
  run:
    dir: runs/${now:%Y-%m-%d_%H-%M-%S}
  sweep:
    dir: runs/${now:%Y-%m-%d_%H-%M-%S}
    subdir: .  # each trial names its own folder
  output_subdir: null
  job:
    chdir: false
  help:
    template: |
      usage: sparselight train [GROUP=CHOICE ...] [KEY=VALUE ...] [-m] [--config-dir FOLDER]

      Groups:

      $APP_CONFIG_GROUPS
      data=files, data=loading and network=base are only for other files to build on.

      Examples:

        sparselight train network=resnet optimizer.lr=0.05
        sparselight train data=shapes data.path=ModelNet10
        sparselight train data=scans task=segmentation network=unet data.path=tiles
        sparselight train -m network=vgg,resnet optimizer.lr=0.01,0.1
        sparselight train sweep=optuna hydra.sweep.dir=runs/search
        sparselight train trainer=ddp
        sparselight train resume=RUN_FOLDER
        sparselight train RUN_FOLDER/config.yaml

      --cfg job prints every key. +KEY=VALUE adds one, and ~KEY removes one.
