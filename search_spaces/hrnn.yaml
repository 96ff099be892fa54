defaults: [_network, _self_]
space:
  model.sessions: [1, 2, 4]
  model.propagate: [false, true]
