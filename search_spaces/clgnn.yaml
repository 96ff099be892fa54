defaults: [_network, _self_]
default:
  model.scale: 15.0
  model.item_dropout: 0.15
  model.max_length: 10
space:
  model.temperature: {low: 0.05, high: 0.5, log: true}
  model.delta: {low: 0.01, high: 2.0, log: true}
paper:
  model.contrastive: learned
  model.delta: null
  model.residual: false
  model.positions: false
  train.batch_size: 100
  train.lr: 0.01
  train.decay: 0.1
  train.decay_epochs: 3
  train.l2: 1.0e-5
