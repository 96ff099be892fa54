defaults: [_network, _self_]
space:
  model.interest_k: [5, 10, 15, 20, 30]
  model.omega: {low: 0.2, high: 0.9}
  model.heads: [1, 2, 4, 5]
  model.layers: [1, 2]
paper:
  model.positions: false
  model.attention_residual: false
  train.batch_size: 100
  train.l2: 1.0e-5
