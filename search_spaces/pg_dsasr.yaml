defaults: [_network, _self_]
space:
  model.heads: [1, 2, 4]
  model.layers: [1, 2]
  model.price_levels: [5, 10, 20, 50]
paper:
  model.layers: 2
  model.event_residual: false
  train.table_optimizer: sparse_adam
