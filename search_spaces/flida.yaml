defaults: [_network, _self_]
default:
  model.dim: 64
  model.max_length: 50
  model.dropout: 0.5
  model.item_dropout: 0.5
  model.scale: 9.0
  train.negatives: 1024
  train.epochs: 8
space:
  model.dim: [16, 32, 64, 128, 256]
  model.heads: [1, 2, 4]
  model.filters: [2, 4, 8]
  model.kernel: [2, 3, 4, 5]
  model.dropout: {low: 0.1, high: 0.6}
paper:
  model.layers: 2
  model.heads: 4
  model.dropout: 0.5
  model.local_residual: false
  train.loss: binary
  train.batch_size: 2048 # targets; about the paper's 256 sequences
  train.epochs: 200
