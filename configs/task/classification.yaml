_target_: sparselight.tasks.Classification
label_smoothing: 0.1
class_weights: null
