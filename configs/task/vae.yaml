_target_: sparselight.tasks.Autoencoding
beta: 1.0
site_weight: 2.0
feature_weight: 1.0
