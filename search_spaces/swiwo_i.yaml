defaults: [_network, _self_]
space:
  model.decay: {low: 0.05, high: 2.0, log: true}
