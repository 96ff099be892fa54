defaults: [sasrec, _self_]
space:
  model.layers: [1, 2, 3]
  model.expansion: [1, 2, 4]
