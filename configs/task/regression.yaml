_target_: sparselight.tasks.Regression
targets: null  # which of the data's; by default all
loss: null  # huber, or a list such as [l1, {type: l2, weight: 0.5}]
metrics: null  # more torchmetrics, such as [PearsonCorrCoef]
heads: null  # further outputs to learn, such as {height: {type: regression, weight: 0.5}}
