defaults: [_network, _self_]
default:
  model.item_dropout: 0.1
space:
  # Trials share a pre-training only where its settings agree, so few of them are searched.
  model.dim: [50, 100, 200]
  model.hops: [1, 2, 3]
  model.scale: null
  train.table_lr: null
paper:
  model.pretrain_recipe: paper
  model.pretrain_epochs: 30
  model.init_std: 0.05
  train.lr: 5.0e-3
  train.batch_size: 512
  train.epochs: 50
