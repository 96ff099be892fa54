# Shared by every network. `default` changes a class's own default, `space` is searched, `paper` is preset=paper.
# A null takes a setting out of the search.
default: {}
space:
  model.item_dropout: {low: 0.0, high: 0.5}
  model.scale: {low: 6.0, high: 20.0}
  train.lr: {low: 5.0e-4, high: 1.0e-2, log: true}
  train.table_lr: {low: 0.01, high: 0.2, log: true}
paper:
  model.cosine: false
  model.scale: null
  train.table_lr: null
  model.item_dropout: 0.0
  model.max_length: 50
  train.loss: full
  train.table_optimizer: adam
  train.schedule: step
  train.lr: 1.0e-3
  train.epochs: 30
  train.patience: 10
  train.mixed_precision: false
