defaults: [default, _self_]

strategy:
  _target_: pytorch_lightning.strategies.DDPStrategy
  broadcast_buffers: false  # synchronised batch norm keeps them equal
devices: auto
num_nodes: 1
sync_batchnorm: true
