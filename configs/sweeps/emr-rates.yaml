# A search for the learning rates and dropout of emr-mortality, with pruning.
recipe: emr-mortality
search:
  train.lr: {low: 0.0003, high: 0.01, log: true}
  train.adapter_lr: {low: 0.00003, high: 0.001, log: true}
  model.dropout: {low: 0.1, high: 0.6}
candidates: 20
prune: true
