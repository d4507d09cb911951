guard:
  _target_: sparselight.callbacks.NonFiniteGuard
