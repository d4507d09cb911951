samples:
  _target_: sparselight.callbacks.SamplePictures
  count: 32
