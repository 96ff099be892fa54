defaults: [sasrec, _self_]
space:
  model.omega: {low: 0.2, high: 0.9}
