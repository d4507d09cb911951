seed_everything: 0
data:
  class_path: Pendigits
  init_args:
    encoder:
      class_path: StrokeEncoder
      init_args: {size: 21, extent: 15, stretch: true}
    transforms:
      - class_path: sparselight.datamodules.transforms.Rotate
        init_args: {degrees: 15}
model:
  class_path: Classification
  init_args:
    network:
      class_path: sparselight.build_network
      init_args: {spec: vgg, in_channels: 3, dim: 2, num_classes: 10}
      dict_kwargs: {width: 16}
    optimizer:
      class_path: SGD
      init_args: {lr: 0.3, momentum: 0.9}
    scheduler:
      class_path: OneCycleLR  # the task gives it the length of the run
      init_args: {max_lr: 0.3}
trainer:
  max_epochs: 3
  callbacks:
    - class_path: sparselight.callbacks.Confusion
    - class_path: sparselight.callbacks.Sanitation
