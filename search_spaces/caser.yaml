defaults: [_network, _self_]
space:
  model.span: [2, 3, 5, 8]
  model.horizontal: [4, 8, 16, 32]
  model.vertical: [1, 2, 4, 8]
  model.dropout: {low: 0.0, high: 0.6}
