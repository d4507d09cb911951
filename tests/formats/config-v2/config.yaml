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
  width: 32
  depth: 1
  widths:
  - 2
  - 2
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
  limit_train_batches: 3
  limit_val_batches: 1
  limit_test_batches: null
  fast_dev_run: false
  enable_progress_bar: false
scheduler:
  _target_: torch.optim.lr_scheduler.OneCycleLR
  max_lr: 0.3
  pct_start: 0.25
  cycle_momentum: false
callbacks:
  best:
    _target_: pytorch_lightning.callbacks.ModelCheckpoint
    filename: best
    monitor: val/loss
    mode: min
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
  confusion:
    _target_: sparselight.callbacks.Confusion
    every_n_epochs: 5
    samples: 32
  samples:
    _target_: sparselight.callbacks.SamplePictures
    count: 32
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
monitor:
  metric: val/loss
  mode: min
inspect:
  counters: false
  compare: false
  timers: false
recipe:
  learning_rates: null
  decay_norms_and_biases: true
  warmup_steps: 0
  warmup_epochs: 0
  schedule_unit: null
choices:
  scheduler: one_cycle
  optimizer: sgd
  task: classification
  network: vgg
  data: pendigits
format_version: 2
seed: 1
test: true
compile: false
imports: []
resume: null
model: null
project: null
trust: false
weights: null
freeze: []
