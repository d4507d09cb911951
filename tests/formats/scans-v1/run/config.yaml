data:
  batch_size: 4
  max_sites: null
  votes: 1
  num_workers: 0
  val_fraction: 0.15
  split_seed: 0
  folds: null
  fold: null
  balance: null
  transforms:
    rotate:
      _target_: sparselight.datamodules.transforms.Rotate
      degrees: 180
    flip:
      _target_: sparselight.datamodules.transforms.Flip
      axes:
      - 0
    scale:
      _target_: sparselight.datamodules.transforms.Scale
      amount: 0.1
    shift:
      _target_: sparselight.datamodules.transforms.Shift
      voxels: 8
    thin:
      _target_: sparselight.datamodules.transforms.Thin
      least: 0.12
      probability: 0.7
    single_returns:
      _target_: sparselight.datamodules.transforms.SingleReturns
      probability: 0.3
    jitter_features:
      _target_: sparselight.datamodules.transforms.JitterFeatures
      features:
      - intensity
      - colour
    drop_intensity:
      _target_: sparselight.datamodules.transforms.DropFeatures
      features: intensity
      probability: 0.3
    drop_colour:
      _target_: sparselight.datamodules.transforms.DropFeatures
      features: colour
      probability: 0.3
    tilt:
      _target_: sparselight.datamodules.transforms.Tilt
      slope: 1.5
  path: /tmp/v1/tiles
  train: null
  val: null
  test: null
  test_fraction: 0.15
  classes: null
  cache_dir: null
  table: null
  key: null
  label: null
  targets: null
  published_splits: null
  exclude: null
  text_encoding: null
  _target_: sparselight.datamodules.Scans
  label_map:
    ground: 2
    vegetation:
    - 3
    - 4
    - 5
    building: 6
  features: auto
  feature_mean: null
  feature_std: null
  categories: null
  group: null
  crop_size: auto
  crops_per_scan: 8
  tile_points: null
  tile_margin: null
  any_sensor: true
  columns: null
  layout: null
  units: null
  colour_max: null
  encoder:
    _target_: sparselight.datamodules.ScanEncoder
    voxel_size: auto
    heights: []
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
  widths:
  - 4
  - 6
  depth: 1
  block: basic
  down: down
  up: up
  layers:
  - unit: $widths[0]
    name: stem
  - unet:
      channels: $widths
      encode:
        $block: $channels
        repeat: $depth
      down:
        $down: $channels
      up:
        $up: $channels
      decode:
        $block: $channels
        repeat: $depth
    name: unet
  - linear: $num_classes
    name: head
task:
  _target_: sparselight.tasks.Segmentation
  label_smoothing: 0.0
  class_weights: null
  loss:
  - cross_entropy
  - lovasz
  metrics: null
optimizer:
  _target_: torch.optim.AdamW
  lr: 0.015
  weight_decay: 0.05
trainer:
  _target_: pytorch_lightning.Trainer
  accelerator: cpu
  devices: 1
  max_epochs: 4
  precision: 32-true
  num_sanity_val_steps: 0
  log_every_n_steps: 20
  enable_model_summary: false
  accumulate_grad_batches: 1
  gradient_clip_val: null
  check_val_every_n_epoch: 1
  max_steps: -1
  limit_train_batches: null
  limit_val_batches: null
  limit_test_batches: null
  fast_dev_run: false
  enable_progress_bar: false
scheduler:
  _target_: torch.optim.lr_scheduler.OneCycleLR
  max_lr: 0.015
  pct_start: 0.25
  cycle_momentum: false
callbacks:
  best:
    _target_: pytorch_lightning.callbacks.ModelCheckpoint
    filename: best
    monitor: val/mean_iou
    mode: max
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
  value_plots:
    _target_: sparselight.callbacks.ValuePlots
    every_n_epochs: 5
  scan_views: null
  progress:
    _target_: pytorch_lightning.callbacks.TQDMProgressBar
    refresh_rate: 10
  learning_rate:
    _target_: pytorch_lightning.callbacks.LearningRateMonitor
logger:
  _target_: pytorch_lightning.loggers.CSVLogger
  name: ''
  version: ''
monitor:
  metric: val/mean_iou
  mode: max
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
  experiment: scans
  scheduler: one_cycle
  optimizer: adamw
  data: scans
  task: segmentation
  network: unet
format_version: 1
seed: 0
test: true
compile: false
imports: []
resume: null
model: null
project: null
trust: false
weights: null
freeze: []
