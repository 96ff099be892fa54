defaults: [_network, _self_]
default:
  model.item_dropout: 0.1
space:
  # Few values, since trials share a pre-training only where these agree.
  model.scale: [10.0, 13.0]
  model.hops: [1, 2, 3]
  train.table_lr: null
paper:
  model.pretrain_epochs: 30
  model.init_std: 0.05
  train.lr: 5.0e-3
  train.batch_size: 512
  train.epochs: 50
