defaults: [_network, _self_]
space:
  model.layers: [1, 2]
  model.dropout: {low: 0.1, high: 0.6}
