scan_views:
  _target_: sparselight.callbacks.ScanViews
  count: 2
  every_n_epochs: 10
