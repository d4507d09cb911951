sanitation:
  _target_: sparselight.callbacks.Sanitation
  half: false
