hydra:
  run:
    dir: runs/${now:%Y-%m-%d_%H-%M-%S}
  sweep:
    dir: /tmp/v1/sweep
    subdir: .
  launcher:
    _target_: hydra._internal.core_plugins.basic_launcher.BasicLauncher
  sweeper:
    _target_: hydra._internal.core_plugins.basic_sweeper.BasicSweeper
    max_batch_size: null
    params: null
  help:
    app_name: ${hydra.job.name}
    header: '${hydra.help.app_name} is powered by Hydra.

      '
    footer: 'Powered by Hydra (https://hydra.cc)

      Use --hydra-help to view Hydra specific help

      '
    template: "usage: sparselight train [GROUP=CHOICE ...] [KEY=VALUE ...] [-m] [--config-dir\
      \ FOLDER]\n\nGroups:\n\n$APP_CONFIG_GROUPS\nExamples:\n\n  sparselight train\
      \ network=resnet optimizer.lr=0.05\n  sparselight train data=shapes data.path=ModelNet10\n\
      \  sparselight train data=scans task=segmentation network=unet data.path=tiles\n\
      \  sparselight train -m network=vgg,resnet optimizer.lr=0.01,0.1\n  sparselight\
      \ train sweep=optuna hydra.sweep.dir=runs/search\n  sparselight train trainer=ddp\n\
      \  sparselight train resume=RUN_FOLDER\n  sparselight train RUN_FOLDER/config.yaml\n\
      \n--cfg job prints every key. +KEY=VALUE adds one, and ~KEY removes one.\n"
  hydra_help:
    template: 'Hydra (${hydra.runtime.version})

      See https://hydra.cc for more info.


      == Flags ==

      $FLAGS_HELP


      == Configuration groups ==

      Compose your configuration from those groups (For example, append hydra/job_logging=disabled
      to command line)


      $HYDRA_CONFIG_GROUPS


      Use ''--cfg hydra'' to Show the Hydra config.

      '
    hydra_help: ???
  hydra_logging:
    version: 1
    root: null
    disable_existing_loggers: false
  job_logging:
    version: 1
    root: null
    disable_existing_loggers: false
  env: {}
  mode: MULTIRUN
  searchpath: []
  callbacks: {}
  output_subdir: null
  overrides:
    hydra:
    - hydra.sweep.dir='sweep'
    - hydra.sweep.dir='/tmp/v1/sweep'
    - hydra.mode=MULTIRUN
    task:
    - seed=0,1
    - network.width=1
    - network.depth=1
    - ++trainer.max_epochs=1
    - ++trainer.limit_train_batches=2
    - ++trainer.limit_val_batches=1
    - ++trainer.limit_test_batches=1
    - ++trainer.accelerator=cpu
    - ++trainer.enable_progress_bar=false
    - ~callbacks.samples
    - ~callbacks.confusion
  job:
    name: train
    chdir: false
    override_dirname: ++trainer.accelerator=cpu,++trainer.enable_progress_bar=false,++trainer.limit_test_batches=1,++trainer.limit_train_batches=2,++trainer.limit_val_batches=1,++trainer.max_epochs=1,network.depth=1,network.width=1,seed=0,1,~callbacks.confusion,~callbacks.samples
    id: ???
    num: ???
    config_name: train
    env_set: {}
    env_copy: []
    config:
      override_dirname:
        kv_sep: '='
        item_sep: ','
        exclude_keys: []
  runtime:
    version: 1.3.8
    version_base: '1.3'
    cwd: /tmp/v1
    config_sources:
    - path: hydra.conf
      schema: pkg
      provider: hydra
    - path: sparselight.configs
      schema: pkg
      provider: main
    - path: ''
      schema: structured
      provider: schema
    output_dir: ???
    choices:
      sweep: null
      experiment: null
      trainer: default
      logger: tensorboard
      callbacks: default
      scheduler: one_cycle
      optimizer: sgd
      task: classification
      network: vgg
      network/blocks: standard
      data: pendigits
      hydra/env: default
      hydra/callbacks: null
      hydra/job_logging: none
      hydra/hydra_logging: none
      hydra/hydra_help: default
      hydra/help: default
      hydra/sweeper: basic
      hydra/launcher: basic
      hydra/output: default
  verbose: false
format_version: 1
seed: 0
test: true
resume: null
model: null
trust: false
imports: []
project: null
choices: {}
monitor:
  metric: val/objective
  mode: min
inspect:
  counters: false
  compare: false
  timers: false
data:
  batch_size: 100
  max_sites: null
  votes: 1
  num_workers: 0
  val_fraction: 0.1
  split_seed: 0
  transforms:
    rotate:
      _target_: sparselight.datamodules.transforms.Rotate
      degrees: 15
    shear:
      _target_: sparselight.datamodules.transforms.Shear
      amount: 0.2
    scale:
      _target_: sparselight.datamodules.transforms.Scale
      amount: 0.2
      per_axis: true
    jitter:
      _target_: sparselight.datamodules.transforms.Jitter
      voxels: 0.4
    shift:
      _target_: sparselight.datamodules.transforms.Shift
      voxels: 2
  _target_: sparselight.datamodules.Pendigits
  encoder:
    _target_: sparselight.datamodules.StrokeEncoder
    size: 21
    extent: 15
    stretch: true
network:
  blocks:
    unit:
      channels: $in
      kernel_size: 3
      layers:
      - $conv:
          out_channels: $channels
          kernel_size: $kernel_size
          bias: false
      - $norm
      - $act
    down:
      channels: $in
      layers:
      - conv:
          out_channels: $channels
          kernel_size: 2
          stride: 2
          bias: false
      - $norm
      - $act
    up:
      channels: $in
      layers:
      - conv_transpose:
          out_channels: $channels
          kernel_size: 2
          stride: 2
          bias: false
      - $norm
      - $act
    basic:
      channels: $in
      layers:
      - residual:
        - unit: $channels
        - $conv:
            out_channels: $channels
            bias: false
        - $norm
      - $act
    bottleneck:
      channels: $in
      inner: max($channels // 4, 1)
      layers:
      - residual:
        - unit:
            channels: $inner
            kernel_size: 1
        - unit: $inner
        - $conv:
            out_channels: $channels
            kernel_size: 1
            bias: false
        - $norm
      - $act
    preact_unit:
      channels: $in
      layers:
      - $norm
      - $act
      - $conv:
          out_channels: $channels
          bias: false
    preact_down:
      channels: $in
      layers:
      - $norm
      - $act
      - conv:
          out_channels: $channels
          kernel_size: 2
          stride: 2
          bias: false
    preact_up:
      channels: $in
      layers:
      - $norm
      - $act
      - conv_transpose:
          out_channels: $channels
          kernel_size: 2
          stride: 2
          bias: false
    preact_basic:
      channels: $in
      layers:
      - residual:
        - preact_unit: $channels
        - preact_unit: $channels
    strided:
      channels: $in
      stride: 2
      layers:
      - conv:
          out_channels: $channels
          kernel_size: 3
          stride: $stride
          padding: $padding
          bias: false
    pool:
      layers:
      - $pool:
          kernel_size: $pool_size
          stride: $pool_stride
          padding: $padding
    collapse:
      layers:
      - sequential:
        - conv:
            out_channels: $head_width
            kernel_size: $head_kernel
            bias: false
        - $norm
        - $act
        when: $head_kernel
      - global_avg_pool
    level:
      channels: $in
      layers:
      - pool
      - unit: $channels
        repeat: $depth
  conv: submanifold_conv
  norm: batch_norm
  act: relu
  init: null
  pool: max_pool
  pool_size: 3
  pool_stride: 2
  padding: 1
  head_kernel: null
  head_width: 128
  width: 1
  depth: 1
  widths:
  - $width
  - 2 * $width
  - 3 * $width
  - 4 * $width
  final_pool: false
  first: null
  layers:
  - $first
  - unit: $widths[0]
    repeat: $depth
    name: stem
  - level: null
    each:
      channels: $widths[1:]
    name: levels
  - pool: null
    when: $final_pool
  - collapse
  - linear: $num_classes
    name: head
task:
  _target_: sparselight.tasks.Classification
  label_smoothing: 0.1
  class_weights: null
optimizer:
  _target_: torch.optim.SGD
  lr: 0.3
  momentum: 0.9
  nesterov: true
  weight_decay: 0.0001
scheduler:
  _target_: torch.optim.lr_scheduler.OneCycleLR
  max_lr: ${optimizer.lr}
  pct_start: 0.25
  cycle_momentum: false
callbacks:
  best:
    _target_: pytorch_lightning.callbacks.ModelCheckpoint
    filename: best
    monitor: ${monitor.metric}
    mode: ${monitor.mode}
    enable_version_counter: false
  last:
    _target_: pytorch_lightning.callbacks.ModelCheckpoint
    filename: last
    save_on_train_epoch_end: true
    enable_version_counter: false
  sanitation:
    _target_: sparselight.callbacks.Sanitation
    half: false
  guard:
    _target_: sparselight.callbacks.NonFiniteGuard
  progress:
    _target_: pytorch_lightning.callbacks.TQDMProgressBar
    refresh_rate: 10
  learning_rate:
    _target_: pytorch_lightning.callbacks.LearningRateMonitor
logger:
  _target_: pytorch_lightning.loggers.TensorBoardLogger
  name: ''
  version: ''
  default_hp_metric: false
trainer:
  _target_: pytorch_lightning.Trainer
  accelerator: cpu
  devices: 1
  max_epochs: 1
  precision: 32-true
  num_sanity_val_steps: 0
  log_every_n_steps: 20
  enable_model_summary: false
  accumulate_grad_batches: 1
  gradient_clip_val: null
  check_val_every_n_epoch: 1
  max_steps: -1
  limit_train_batches: 2
  limit_val_batches: 1
  limit_test_batches: 1
  fast_dev_run: false
  enable_progress_bar: false
