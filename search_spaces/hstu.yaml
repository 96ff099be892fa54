defaults: [sasrec, _self_]
default:
  model.layers: 2
space:
  model.layers: [1, 2, 3, 4]
